"""Counting-sort pairs by padded shape."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqdm.plan.shapes import Shapes

# Small enough that a block's temporary arrays stay in the processor's cache.
_BLOCK = 1 << 17
_MAX_TABLE = 1 << 22


@dataclass(frozen=True)
class Lengths:
    """For every pair: the columns it takes in a batch's source and target, and its labels."""

    source: np.ndarray
    target: np.ndarray
    labels: np.ndarray

    def take(self, pairs: np.ndarray) -> "Lengths":
        return Lengths(self.source[pairs], self.target[pairs], self.labels[pairs])

    def where(self, chosen: np.ndarray, other: "Lengths") -> "Lengths":
        """These lengths for the pairs that are chosen, and the other ones for the rest."""
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return Lengths(*(np.where(chosen, ours, theirs) for ours, theirs in both))

    def total_labels(self, pairs: np.ndarray) -> int:
        return sum(int(self.labels.take(block).sum(dtype=np.int64)) for block in blocks_of(pairs))


@dataclass(frozen=True)
class SortedPairs:
    """Pairs in order, as runs of one padded shape each."""

    order: np.ndarray
    source: np.ndarray
    target: np.ndarray
    counts: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return np.maximum(self.source, self.target)

    def shuffled(self, random: np.random.RandomState) -> np.ndarray:
        """The order with ties broken at random, which leaves every batch's shape as it was."""
        order, start = self.order.copy(), 0
        for count in self.counts.tolist():
            if count > 1:
                random.shuffle(order[start : start + count])
            start += count
        return order


def sort_pairs(lengths: Lengths, pairs: np.ndarray, shapes: Shapes) -> SortedPairs:
    """Sort by the longer side, then by the sides' difference, in alternating direction.

    The alternation makes the last pairs of one length resemble the first of the next. A counting
    sort needs 4 bytes a pair where `lexsort` would need over 20, and every rank sorts.
    """
    stride = int(lengths.target.max()) + 1
    size = (int(lengths.source.max()) + 1) * stride
    dense = size <= _MAX_TABLE

    def cells_of(block: np.ndarray) -> np.ndarray:
        return lengths.source.take(block).astype(np.intp) * stride + lengths.target.take(block)

    if dense:
        tally = np.zeros(size, np.int64)
        for block in blocks_of(pairs):
            tally += np.bincount(cells_of(block), minlength=size)
        cells = np.flatnonzero(tally)
        tally = tally[cells]
    else:
        cells, tally = np.unique(cells_of(pairs), return_counts=True)

    source, target = shapes.pad(*np.divmod(cells, stride))
    width_rank = np.unique(np.maximum(source, target), return_inverse=True)[1]
    slant = np.where(width_rank % 2, target - source, source - target)
    span = 2 * int(np.abs(slant).max()) + 1
    _, first, run_of_cell = np.unique(width_rank * span + slant, True, True)
    counts = np.bincount(run_of_cell, tally).astype(np.int64)
    # NumPy's stable sort is a radix sort for 16-bit keys.
    run_of_cell = run_of_cell.astype(np.uint16 if len(counts) <= 1 << 16 else np.uint32)
    table = np.zeros(size if dense else 0, run_of_cell.dtype)
    if dense:
        table[cells] = run_of_cell

    order, cursors = np.empty_like(pairs), np.cumsum(counts) - counts
    for block in blocks_of(pairs):
        found = cells_of(block)
        runs = table.take(found) if dense else run_of_cell[np.searchsorted(cells, found)]
        here = np.bincount(runs, minlength=len(counts))
        places = np.repeat(cursors - (np.cumsum(here) - here), here) + np.arange(len(block))
        order[places] = block.take(np.argsort(runs, kind="stable"))
        cursors += here
    return SortedPairs(order, source[first], target[first], counts)


def keep_order(lengths: Lengths, pairs: np.ndarray, shapes: Shapes) -> SortedPairs:
    source, target = shapes.pad(lengths.source[pairs], lengths.target[pairs])
    return SortedPairs(pairs, source, target, np.broadcast_to(np.int64(1), len(pairs)))


def blocks_of(pairs: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(pairs), _BLOCK):
        yield pairs[start : start + _BLOCK].astype(np.intp)


TIES, BATCHES, PASSES, WINDOWS = range(4)


def generator(seed: int, purpose: int, first: int, second: int = 0) -> np.random.RandomState:
    # NumPy promises a fixed stream for RandomState and not for Generator, and resume needs one.
    return np.random.RandomState(np.random.PCG64([purpose, first, second, seed]))
