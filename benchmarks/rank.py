"""`python -m seqdm`, which then prints its CPU seconds without those of its imports."""

import sys
import time
from importlib import import_module

from seqdm.cli import main

import_module("seqdm.cli.commands")
start = time.process_time()
if status := main(joins_ranks=True):
    sys.exit(status)
print(time.process_time() - start)
