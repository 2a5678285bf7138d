"""Cut ordered pairs into batches under a budget, and split batches to reach a count."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqdm.plan.shapes import Shapes
from seqdm.plan.sorting import SortedPairs


@dataclass(frozen=True)
class Histogram:
    """Pair counts by rising width. In bucket mode, by bucket: no batch spans two."""

    widths: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, runs: SortedPairs, shapes: Shapes) -> "Histogram":
        if shapes.buckets:
            return cls(runs.widths, runs.counts)
        widths, first = np.unique(runs.widths, return_index=True)
        return cls(widths, np.add.reduceat(runs.counts, first))

    def count_batches(self, shapes: Shapes, budget: int) -> int:
        return sum(map(len, self._ends(shapes, budget)))

    def cut(self, shapes: Shapes, budget: int) -> np.ndarray:
        """Where each batch ends."""
        ranges = self._ends(shapes, budget)
        return np.concatenate([np.arange(ends.start, ends.stop, ends.step) for ends in ranges])

    def least_budget(self, shapes: Shapes, batches: int) -> int:
        """The smallest budget that needs no more than `batches`, so that they come out even."""
        low, high = 1, shapes.batching.max_tokens
        while low < high:
            middle = (low + high) // 2
            if self.count_batches(shapes, middle) <= batches:
                high = middle
            else:
                low = middle + 1
        return high

    def _ends(self, shapes: Shapes, budget: int) -> list[range]:
        """The greedy cut, in one step for each width instead of one for each pair."""
        ends, position, unfinished = [], 0, 0
        capacities = shapes.capacity(self.widths, budget).tolist()
        for count, capacity in zip(self.counts.tolist(), capacities, strict=True):
            if count and unfinished and (unfinished >= capacity or shapes.buckets):
                ends.append(range(position, position + 1))
                unfinished = 0
            if count:
                start, position = position - unfinished, position + count
                ends.append(range(start + capacity, position + 1, capacity))
                unfinished = (position - start) % capacity
        if unfinished:
            ends.append(range(position, position + 1))
        return ends


def cut_in_order(runs: SortedPairs, shapes: Shapes) -> np.ndarray:
    """The greedy cut of unsorted pairs."""
    widths = runs.widths
    by_width = shapes.capacity(np.arange(widths.max() + 1).clip(1), shapes.batching.max_tokens)
    capacities, ends, start = by_width[widths], [], 0
    while start < len(widths):
        allowed = np.minimum.accumulate(capacities[start : start + capacities[start]])
        start += int(np.count_nonzero(allowed > np.arange(len(allowed))))
        ends.append(start)
    return np.array(ends)


def padded_sizes(runs: SortedPairs, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's source and target columns."""
    run_ends = np.cumsum(runs.counts)
    first = np.searchsorted(run_ends, np.concatenate([[0], ends[:-1]]), "right")
    last = np.searchsorted(run_ends, ends - 1, "right")
    source, target = (
        np.maximum(np.maximum.reduceat(side, first), side[last])
        for side in (runs.source, runs.target)
    )
    return source, target


def count_pieces(rows: list[int], row_costs: list[int], least: list[int], total: int) -> list[int]:
    """Into how many pieces to split each batch to have `total`, or as many as there are rows."""
    pieces = list(least)
    heap = [
        (-count * row_costs[at] / pieces[at], at)
        for at, count in enumerate(rows)
        if count > pieces[at]
    ]
    heapq.heapify(heap)
    for _ in range(total - sum(least)):
        if not heap:
            break
        _, at = heapq.heappop(heap)
        pieces[at] += 1
        if pieces[at] < rows[at]:
            heapq.heappush(heap, (-rows[at] * row_costs[at] / pieces[at], at))
    return pieces


def piece_ends(start: int, rows: int, pieces: int, multiple: int) -> list[int]:
    """Where even pieces of a batch end, at whole multiples of rows if there are enough."""
    unit = multiple if -(-rows // multiple) >= pieces else 1
    units = -(-rows // unit)
    return [start + min(rows, unit * (units * at // pieces)) for at in range(1, pieces + 1)]


def split_batches(
    runs: SortedPairs, ends: np.ndarray, total: int, multiple: int, spared: Sequence[int] = ()
) -> np.ndarray:
    """Split the costliest batches until there are `total`. The `spared` ones are split last."""
    if len(ends) >= total:
        return ends
    rows = np.diff(ends, prepend=0).tolist()
    row_costs = np.add(*padded_sizes(runs, ends))
    row_costs[list(spared)] = 0
    pieces = count_pieces(rows, row_costs.tolist(), [1] * len(rows), total)
    added = [
        end
        for at in np.flatnonzero(np.array(pieces) > 1).tolist()
        for end in piece_ends(int(ends[at]) - rows[at], rows[at], pieces[at], multiple)[:-1]
    ]
    return np.sort(np.concatenate([ends, np.array(added, np.int64)]))
