"""Shard each update of a plan over the ranks, so that all get the same number of batches.

An update is served in `world_size * accumulation` batches, its slots. Its planned batches are
split into as many pieces, and these are spread so that the ranks have about the same work.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqdm.plan.planner import Plan
from seqdm.plan.sampler import count_pieces, piece_ends


class BatchSpec(NamedTuple):
    """All that a worker needs to build one batch."""

    pairs: np.ndarray
    rows: int  # with filler rows
    source: int  # a bucket's columns, or 0 for as many as the pairs need
    target: int
    loss_scale: float
    pair_scale: float = 0.0


class _Scales(NamedTuple):
    """What turns a batch's summed loss into its part of the update's mean."""

    per_label: float
    per_pair: float


class _Piece(NamedTuple):
    """A stretch of the plan's order, and the columns of the planned batch that it is from."""

    start: int
    stop: int
    source: int
    target: int

    def cost(self) -> int:
        return (self.stop - self.start) * (self.source + self.target)


@dataclass(frozen=True)
class Sharder:
    """Gives any rank its batches of a plan. All ranks compute the same, and none communicates."""

    plan: Plan
    world_size: int
    accumulation: int

    def specs(self, rank: int, start: int = 0) -> Iterator[BatchSpec]:
        """Yield one rank's batches from number `start` on. Earlier updates cost nothing."""
        first_update, skipped = divmod(start, self.accumulation)
        for update in self.plan.updates[first_update:]:
            shards, scales = self._shard(update)
            for piece in shards[rank][skipped:]:
                yield self._spec(piece, scales)
            skipped = 0

    def update(self, update: int) -> list[list[BatchSpec]]:
        """Return every rank's batches of one update."""
        shards, scales = self._shard(update)
        return [[self._spec(piece, scales) for piece in shard] for shard in shards]

    def _shard(self, update: int) -> tuple[list[list[_Piece]], _Scales]:
        """Return each rank's pieces of an update, and the update's loss scales."""
        plan, slots = self.plan, self.world_size * self.accumulation
        batches = plan.batches_of(update)
        pieces, pairs, labels = [], 0, 0
        for batch in batches:
            start, stop = plan.bounds.item(batch), plan.bounds.item(batch + 1)
            pieces.append(_Piece(start, stop, plan.source.item(batch), plan.target.item(batch)))
            pairs += stop - start
            labels += plan.labels.item(batch)
        if len(pieces) < slots:
            pieces = self._split(pieces, plan.pieces[batches].tolist(), slots)
        # The loop divides each loss by the accumulation, and DDP averages over the ranks.
        scales = _Scales(slots / labels if labels else 0.0, slots / pairs)
        return self._balance(pieces), scales

    def _split(self, batches: list[_Piece], min_pieces: list[int], slots: int) -> list[_Piece]:
        """Split each batch to fit the device, and then the costliest until every slot is filled."""
        rows = [batch.stop - batch.start for batch in batches]
        row_costs = [batch.source + batch.target for batch in batches]
        counts = count_pieces(rows, row_costs, min_pieces, slots)
        multiple = self.plan.shapes.batching.rows_multiple_of
        pieces = []
        for (start, stop, source, target), count in zip(batches, counts, strict=True):
            bounds = [start, *piece_ends(start, stop - start, count, multiple)]
            pieces += [_Piece(begin, end, source, target) for begin, end in pairwise(bounds)]
        # With fewer pairs than slots, the other slots get a batch of filler rows.
        empty = batches[0]._replace(start=0, stop=0)
        return pieces + [empty] * (slots - len(pieces))

    def _balance(self, pieces: list[_Piece]) -> list[list[_Piece]]:
        """Give each piece, costliest first, to the rank with the least work that has a slot."""
        if self.world_size == 1:
            return [pieces]
        shards: list[list[_Piece]] = [[] for _ in range(self.world_size)]
        loads = [(0, rank) for rank in range(self.world_size)]
        for piece in sorted(pieces, key=_Piece.cost, reverse=True):
            load, rank = heapq.heappop(loads)
            shards[rank].append(piece)
            if len(shards[rank]) < self.accumulation:
                heapq.heappush(loads, (load + piece.cost(), rank))
        return shards

    def _spec(self, piece: _Piece, scales: _Scales) -> BatchSpec:
        plan = self.plan
        start, stop, source, target = piece
        rows = plan.shapes.padded_rows(stop - start, max(source, target), plan.budget)
        if not plan.shapes.buckets:
            source = target = 0
        return BatchSpec(plan.order[start:stop], rows, source, target, *scales)
