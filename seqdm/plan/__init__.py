"""Mix, order and cut pairs into batches, group those into updates, and deal them to ranks."""
