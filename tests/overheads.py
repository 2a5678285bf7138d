"""Importing this, after all else, spares a test process the work that no test can observe."""

import contextlib
import gc
import os

# Each collection would walk over torch's and Lightning's objects.
gc.freeze()
gc.set_threshold(50_000)
# Only a power cut tells a synced file from another. Processes of `run_python` still sync theirs.
os.fsync = lambda _: None
# With more ranks than cores, gloo's network thread wakes, displaces the thread whose lock it
# needs, and spins. Under this policy of Linux's, a thread that wakes displaces none.
with contextlib.suppress(AttributeError, OSError):
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
