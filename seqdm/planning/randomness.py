"""Seeded generators whose streams never change."""

import numpy as np

TIES, BATCHES, PASSES, WINDOWS = range(4)


def generator(seed: int, purpose: int, first: int, second: int = 0) -> np.random.RandomState:
    # NumPy promises a fixed stream for RandomState and not for Generator, and resume needs one.
    return np.random.RandomState(np.random.PCG64([purpose, first, second, seed]))
