"""Train on a loader's updates under Lightning's Trainer, and resume from any checkpoint.

seqdm counts in updates, which are the same on any hardware. Lightning counts one rank's batches,
and can save a checkpoint from any hook, when its counters may lag behind the weights. This folder
translates between the two:

- driver.py: the callback that the module adds to the Trainer. Start here.
- progress.py: how far the run is at the moment when a checkpoint is saved.
- loaders.py: what the Trainer iterates, with the module and without it.
- checks.py: the Trainers and checkpoints that are refused or warned of.
- internals.py: every use of Lightning's private attributes and of its checkpoint layout.
"""
