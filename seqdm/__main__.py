"""`python -m seqdm`. Under torchrun, its `prepare` shares the encoding among the ranks."""

import sys

from seqdm.cli import main

sys.exit(main(joins_ranks=True))
