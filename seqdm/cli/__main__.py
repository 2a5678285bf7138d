"""`python -m seqdm.cli`."""

import sys

from seqdm.cli import main

sys.exit(main())
