"""Plan epochs as a pure function of lengths, settings, seed and epoch."""

from itertools import pairwise

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.planning.cutting import Histogram, cut_in_order, padded_sizes, split_batches
from seqdm.planning.mixing import Mixture
from seqdm.planning.plan import Plan
from seqdm.planning.randomness import BATCHES, TIES, generator
from seqdm.planning.shapes import Shapes
from seqdm.planning.sorting import Lengths, SortedPairs, keep_order, sort_pairs

# Stored in checkpoints. Raise it, and keep the old plan selectable, if any order ever changes.
PLAN_VERSION = 1
# An update's batches differ in cost by about this share, so ranks seldom wait for each other.
_COST_SPREAD = 0.02


class Planner:
    """Fixes an epoch's number of updates and batches, and plans any epoch to match.

    `slots` is the world size times the accumulation. With `tokens_per_update` it is ignored, which
    is what makes the updates independent of the hardware. A `seed` of None plans for evaluation.
    """

    def __init__(
        self,
        lengths: Lengths,
        pairs: np.ndarray | Mixture,
        shapes: Shapes,
        *,
        seed: int | None,
        slots: int = 1,
    ) -> None:
        self.lengths, self.shapes, self._seed = lengths, shapes, seed
        batching = shapes.batching
        self._in_order = seed is not None and not batching.shuffle
        self._budget = batching.max_tokens
        self._pairs: SortedPairs | Mixture
        histogram = None
        if isinstance(pairs, Mixture):
            self._pairs, histogram = pairs, pairs.upper_bound(lengths, shapes)
            self.pairs, self.labels = sum(pairs.quotas), pairs.mean_labels(lengths)
        else:
            self.pairs, self.labels = len(pairs), lengths.total_labels(pairs)
            self._pairs = (keep_order if self._in_order else sort_pairs)(lengths, pairs, shapes)
            if self._in_order:
                self._ends = cut_in_order(self._pairs, shapes)
            else:
                histogram = Histogram.of(self._pairs, shapes)
        needed = histogram.count_batches(shapes, self._budget) if histogram else len(self._ends)
        needed = min(needed, self.pairs)

        if seed is not None and batching.tokens_per_update is not None:
            self.updates = min(_nearest_count(self.labels, batching.tokens_per_update), self.pairs)
            self.batches_per_update = -(-needed // self.updates)
        else:
            self.updates, self.batches_per_update = -(-needed // slots), slots
        self._batches = self.updates * self.batches_per_update
        if histogram and seed is not None and needed < self._batches:
            self._budget = histogram.least_budget(shapes, self._batches)

    def accumulation(self, world_size: int) -> int:
        return -(-self.batches_per_update // world_size)

    def plan(self, epoch: int) -> Plan:
        runs, seed = self._pairs, self._seed
        if isinstance(runs, Mixture):
            runs = sort_pairs(self.lengths, runs.draw(seed or 0, epoch), self.shapes)
        if self._in_order:
            ends = self._ends
        else:
            ends = Histogram.of(runs, self.shapes).cut(self.shapes, self._budget)
        if len(ends) > self._batches:
            raise SeqdmError(
                f"The pairs drawn for epoch {epoch} are improbably long and overflow its batches. "
                "Resume with another seed and on_mismatch='new_epoch'."
            )
        ends = split_batches(runs, ends, self._batches, self.shapes.batching.rows_multiple_of)
        source, target = padded_sizes(runs, ends)
        order, schedule = runs.order, np.arange(len(ends))
        if seed is not None and not self._in_order:
            order = runs.shuffled(generator(seed, TIES, epoch))
            schedule = self._schedule(np.diff(ends, prepend=0), source, target, seed, epoch)
        return Plan(
            shapes=self.shapes,
            budget=self._budget,
            order=order,
            bounds=np.concatenate([[0], ends]),
            source=source,
            target=target,
            labels=self._count_labels(runs, order, ends),
            schedule=schedule,
            updates=self.updates,
        )

    def _count_labels(self, runs: SortedPairs, order: np.ndarray, ends: np.ndarray) -> np.ndarray:
        lengths, shapes = self.lengths, self.shapes
        rounded = shapes.buckets or shapes.batching.pad_to_multiple_of > 1
        if rounded or lengths.labels is not lengths.target:
            labels = [
                lengths.labels.take(order[a:b]).sum() for a, b in pairwise([0, *ends.tolist()])
            ]
            return np.array(labels, np.int64)
        # Here a run's pairs have its exact lengths, which spares a random access for each pair.
        run_ends = np.cumsum(runs.counts)
        run = np.searchsorted(run_ends, ends)
        after = run_ends[run] - ends
        so_far = np.cumsum(runs.counts * runs.target)[run] - after * runs.target[run]
        return np.diff(so_far, prepend=0)

    def _schedule(
        self, rows: np.ndarray, source: np.ndarray, target: np.ndarray, seed: int, epoch: int
    ) -> np.ndarray:
        """Batches in the order served. An update takes ones of any length but of similar cost."""
        random, cells = generator(seed, BATCHES, epoch), rows * (source + target)
        if len(rows) == self._batches:
            noise = 1 + _COST_SPREAD * (2 * random.random_sample(len(rows)) - 1)
            by_cost = np.argsort(cells * noise, kind="stable").reshape(self.updates, -1)
            schedule = by_cost[random.permutation(self.updates)].ravel()
        else:
            schedule = random.permutation(len(rows))
        if self.shapes.batching.heaviest_first and epoch == 0:
            # Activations grow with the cells, attention with length squared, logits with targets.
            costs = (cells, rows * (source**2 + target**2), rows * target)
            ranked = np.stack([np.argsort(-cost, kind="stable") for cost in costs], axis=1)
            first = list(dict.fromkeys(ranked[: self.batches_per_update].ravel().tolist()))
            schedule = np.concatenate([first, schedule[~np.isin(schedule, first)]])
        return schedule


def _nearest_count(labels: float, tokens_per_update: int) -> int:
    fewer = max(1, int(labels // tokens_per_update))
    return min(fewer, fewer + 1, key=lambda count: abs(labels / count - tokens_per_update))
