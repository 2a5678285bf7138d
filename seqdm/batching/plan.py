"""One epoch's batches, and how each update is dealt to ranks."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqdm.batching.cutting import count_pieces, piece_ends
from seqdm.batching.shapes import Shapes

# A stretch of the order, and the batch whose shape it fits.
_Piece = tuple[int, int, int]


class Job(NamedTuple):
    """All that a worker needs to build one batch."""

    pairs: np.ndarray
    rows: int  # with filler rows
    source: int  # fixed column counts, or 0 for as many as the pairs need
    target: int
    loss_scale: float
    even: bool = False  # every pair takes exactly those columns


@dataclass(frozen=True, kw_only=True)
class Plan:
    shapes: Shapes
    budget: int
    order: np.ndarray  # pair numbers; batch b is order[bounds[b] : bounds[b + 1]]
    bounds: np.ndarray
    source: np.ndarray  # each batch's columns
    target: np.ndarray
    labels: np.ndarray  # each batch's count
    even: np.ndarray  # True where all of a batch's pairs fill its columns
    schedule: np.ndarray  # batch numbers in the order served, shared evenly among the updates
    updates: int

    def jobs(self, rank: int, world_size: int, accumulation: int, start: int = 0) -> Iterator[Job]:
        """One rank's batches from number `start` on. Earlier updates are never looked at."""
        first, skip = divmod(start, accumulation)
        for update in range(first, self.updates):
            hands, scale = self._deal(update, world_size, accumulation)
            for piece in hands[rank][skip:]:
                yield self._job(piece, scale)
            skip = 0

    def update(self, update: int, world_size: int, accumulation: int) -> list[list[Job]]:
        """Every rank's batches of one update."""
        hands, scale = self._deal(update, world_size, accumulation)
        return [[self._job(piece, scale) for piece in hand] for hand in hands]

    def _deal(self, update: int, ranks: int, each: int) -> tuple[list[list[_Piece]], float]:
        count, pieces, labels = len(self.schedule), [], 0
        for at in range(count * update // self.updates, count * (update + 1) // self.updates):
            batch = self.schedule.item(at)
            pieces.append((self.bounds.item(batch), self.bounds.item(batch + 1), batch))
            labels += self.labels.item(batch)
        # Lightning divides each loss by the accumulation, and DDP averages over the ranks.
        scale = ranks * each / labels if labels else 0.0
        if len(pieces) < ranks * each:
            pieces = self._fill(pieces, ranks * each)
        if ranks == 1:
            return [pieces], scale

        hands: list[list[_Piece]] = [[] for _ in range(ranks)]
        loads = [(0, rank) for rank in range(ranks)]
        for piece in sorted(pieces, key=self._cost, reverse=True):
            load, rank = heapq.heappop(loads)
            hands[rank].append(piece)
            if len(hands[rank]) < each:
                heapq.heappush(loads, (load + self._cost(piece), rank))
        return hands, scale

    def _fill(self, batches: list[_Piece], slots: int) -> list[_Piece]:
        """Split the costliest batches. Only when every pair is alone do slots stay empty."""
        rows = [stop - start for start, stop, _ in batches]
        counts = count_pieces(rows, [self._row_cost(batch) for _, _, batch in batches], slots)
        multiple = self.shapes.batching.rows_multiple_of
        pieces = [
            (begin, end, batch)
            for (start, stop, batch), count in zip(batches, counts, strict=True)
            for begin, end in pairwise([start, *piece_ends(start, stop - start, count, multiple)])
        ]
        return pieces + [(0, 0, batches[0][2])] * (slots - len(pieces))

    def _row_cost(self, batch: int) -> int:
        return self.source.item(batch) + self.target.item(batch)

    def _cost(self, piece: _Piece) -> int:
        return (piece[1] - piece[0]) * self._row_cost(piece[2])

    def _job(self, piece: _Piece, scale: float) -> Job:
        start, stop, batch = piece
        source, target = self.source.item(batch), self.target.item(batch)
        rows = self.shapes.rows(stop - start, max(source, target), self.budget)
        even = self.even.item(batch) and stop > start
        if not (even or self.shapes.buckets):
            source = target = 0
        return Job(self.order[start:stop], rows, source, target, scale, even)
