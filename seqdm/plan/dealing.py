"""Share out an update's pairs among ranks, so that each gets the same number of batches."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqdm.plan.cutting import count_pieces, piece_ends
from seqdm.plan.planner import Plan


class BatchSpec(NamedTuple):
    """All that a worker needs to build one batch."""

    pairs: np.ndarray
    rows: int  # with filler rows
    source: int  # a bucket's column counts, or 0 for as many as the pairs need
    target: int
    loss_scale: float
    pair_scale: float = 0.0


class _Scales(NamedTuple):
    of_labels: float
    of_pairs: float


class _Piece(NamedTuple):
    """A stretch of the plan's order, and the columns of the batch that it is from."""

    start: int
    stop: int
    source: int
    target: int

    def cost(self) -> int:
        return (self.stop - self.start) * (self.source + self.target)


@dataclass(frozen=True)
class Dealer:
    plan: Plan
    world_size: int
    accumulation: int

    def specs(self, rank: int, start: int = 0) -> Iterator[BatchSpec]:
        """One rank's batches from number `start` on. Earlier updates are never looked at."""
        first, skip = divmod(start, self.accumulation)
        for update in self.plan.updates[first:]:
            hands, scale = self._deal(update)
            for piece in hands[rank][skip:]:
                yield self._spec(piece, scale)
            skip = 0

    def update(self, update: int) -> list[list[BatchSpec]]:
        """Every rank's batches of one update."""
        hands, scale = self._deal(update)
        return [[self._spec(piece, scale) for piece in hand] for hand in hands]

    def _deal(self, update: int) -> tuple[list[list[_Piece]], _Scales]:
        plan, slots, pieces, labels = self.plan, self.world_size * self.accumulation, [], 0
        for at in (batches := plan.batches_of(update)):
            start, stop = plan.bounds.item(at), plan.bounds.item(at + 1)
            pieces.append(_Piece(start, stop, plan.source.item(at), plan.target.item(at)))
            labels += plan.labels.item(at)
        pairs = sum(piece.stop - piece.start for piece in pieces)
        if len(pieces) < slots:
            pieces = self._fill(pieces, plan.pieces[batches].tolist(), slots)
        # The loop divides each loss by the accumulation, and DDP averages over the ranks.
        return self._hands(pieces), _Scales(slots / labels if labels else 0.0, slots / pairs)

    def _fill(self, batches: list[_Piece], least: list[int], slots: int) -> list[_Piece]:
        """Split each batch to fit the device, and then the costliest until every slot is filled."""
        rows = [batch.stop - batch.start for batch in batches]
        row_costs = [batch.source + batch.target for batch in batches]
        counts = count_pieces(rows, row_costs, least, slots)
        multiple = self.plan.shapes.batching.rows_multiple_of
        pieces = [
            _Piece(begin, end, source, target)
            for (start, stop, source, target), count in zip(batches, counts, strict=True)
            for begin, end in pairwise([start, *piece_ends(start, stop - start, count, multiple)])
        ]
        return pieces + [batches[0]._replace(start=0, stop=0)] * (slots - len(pieces))

    def _hands(self, pieces: list[_Piece]) -> list[list[_Piece]]:
        """Deal the pieces to the ranks, costliest first, each to the rank with the least work."""
        if self.world_size == 1:
            return [pieces]
        hands: list[list[_Piece]] = [[] for _ in range(self.world_size)]
        loads = [(0, rank) for rank in range(self.world_size)]
        for piece in sorted(pieces, key=_Piece.cost, reverse=True):
            load, rank = heapq.heappop(loads)
            hands[rank].append(piece)
            if len(hands[rank]) < self.accumulation:
                heapq.heappush(loads, (load + piece.cost(), rank))
        return hands

    def _spec(self, piece: _Piece, scale: _Scales) -> BatchSpec:
        (start, stop, source, target), plan = piece, self.plan
        rows = plan.shapes.rows(stop - start, max(source, target), plan.budget)
        if not plan.shapes.buckets:
            source = target = 0
        return BatchSpec(plan.order[start:stop], rows, source, target, *scale)
