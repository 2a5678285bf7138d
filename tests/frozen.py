"""Importing this spares every later collection the walk over torch's and Lightning's objects."""

import gc

gc.freeze()
