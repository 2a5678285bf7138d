"""Importing this, after all else, spares a test process the work that no test can observe."""

import gc
import os

# Each collection would walk over torch's and Lightning's objects.
gc.freeze()
gc.set_threshold(50_000)
# Only a power cut tells a synced file from another. Processes of `run_python` still sync theirs.
os.fsync = lambda _: None
