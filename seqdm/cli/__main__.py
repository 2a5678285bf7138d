"""`python -m seqdm.cli`, which does the same as the `seqdm` command."""

import sys

from seqdm.cli import main

sys.exit(main())
