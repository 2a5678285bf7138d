"""Lengths to batches, batches to updates, updates to ranks, and ids to tensors."""
