"""Plan epochs as a pure function of lengths, settings, seed and epoch."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.planning.cutting import Histogram, cut_in_order, padded_sizes, split_batches
from seqdm.planning.grouping import Groups, Sizes, by_cost, by_strata, in_turn
from seqdm.planning.mixing import Mixture
from seqdm.planning.plan import Plan
from seqdm.planning.randomness import BATCHES, TIES, WINDOWS, generator
from seqdm.planning.shapes import Shapes
from seqdm.planning.sorting import Lengths, SortedPairs, keep_order, sort_pairs
from seqdm.planning.windows import Growth, Window, count_windows, windows
from seqdm.sharing import Arrays, Sharing

# Stored in checkpoints. Raise it, and keep the old plan selectable, if any order ever changes.
PLAN_VERSION = 2


class Recipe(NamedTuple):
    """How a run's updates are planned. A resumed run keeps its recipe on any hardware."""

    tokens: int  # the budget of a planned batch
    version: int = PLAN_VERSION


class Planner:
    """Fixes an epoch's number of updates and batches, and plans any epoch to match.

    `slots` is the world size times the accumulation. With `tokens_per_update` it is ignored, which
    is what makes the updates independent of the hardware. A `seed` of None plans for evaluation.
    """

    def __init__(
        self,
        lengths: Lengths,
        pairs: Callable[[], np.ndarray] | Mixture,
        shapes: Shapes,
        recipe: Recipe,
        *,
        seed: int | None,
        slots: int = 1,
        growth: Growth | None = None,
        sharing: Sharing = Sharing(),
    ) -> None:
        """The key of `sharing` stands for the lengths and the pairs."""
        self.lengths, self.shapes, self.recipe, self._seed = lengths, shapes, recipe, seed
        batching = replace(shapes.batching, max_tokens=recipe.tokens)
        self._planned = planned = replace(shapes, batching=batching)
        self._in_order = seed is not None and not batching.shuffle
        self._budget = recipe.tokens
        self._pairs: SortedPairs | Mixture
        sharing, histogram = sharing.given(repr(shapes), recipe), None
        if isinstance(pairs, Mixture):
            bound = sharing.arrays("bound", lambda: vars(pairs.upper_bound(lengths, planned)))
            self._pairs, histogram = pairs, Histogram(**bound)
            self.pairs, self.labels = sum(pairs.quotas), pairs.mean_labels(lengths)
        else:
            if self._in_order:
                self._pairs = keep_order(lengths, pairs(), planned)
                self._ends = cut_in_order(self._pairs, planned)
            else:
                runs = sharing.arrays("sorted", lambda: vars(sort_pairs(lengths, pairs(), planned)))
                self._pairs = SortedPairs(**runs)
                histogram = Histogram.of(self._pairs, planned)
            self.pairs = len(self._pairs.order)
            self.labels = lengths.total_labels(self._pairs.order)
        needed = histogram.count_batches(planned, self._budget) if histogram else len(self._ends)
        self._windows = 1 if self._in_order else count_windows(self.pairs)
        if growth:
            # Each window ends with a part batch, or with one in each bucket.
            needed = math.ceil(needed * growth.batches(planned))
            needed += self._windows * (1 + len(shapes.buckets))
            self.labels *= growth.labels(planned)
        needed = min(needed, self.pairs)
        # Then each plan finds its own least budget. Buckets keep theirs, and so their shapes.
        self._varies = bool(growth) or (isinstance(pairs, Mixture) and pairs.later is not None)

        if seed is not None and batching.tokens_per_update is not None:
            self.updates = min(_nearest_count(self.labels, batching.tokens_per_update), self.pairs)
            self.batches_per_update = -(-needed // self.updates)
        else:
            self.updates, self.batches_per_update = -(-needed // slots), slots
        self._batches = self.updates * self.batches_per_update
        if histogram and seed is not None and needed < self._batches and not self._varies:
            self._budget = histogram.least_budget(planned, self._batches)
        self._fitted_budget = min(self._budget, shapes.batching.max_tokens)
        self._sharing = sharing.given(seed, self.updates, self._batches, self._budget, self._varies)
        widths = histogram.widths if histogram else None
        if growth:
            widths = np.arange(min(growth.widest, recipe.tokens)) + 1
        self._pieces_per_update = self._most_pieces(widths)

    def accumulation(self, world_size: int) -> int:
        return -(-self._pieces_per_update // world_size)

    def plan(self, epoch: int) -> Plan:
        def make() -> Arrays:
            arrays = self._arrays(self._sorted(epoch), self.lengths, self.updates, epoch, 0)
            return arrays or raise_overflow(epoch)

        return self._plan_of(self._sharing.arrays(f"plan {epoch}", make))

    def windows(self, epoch: int, first_update: int) -> Iterator[Window]:
        seed, count = self._seed or 0, min(self._windows, self.updates)

        def make() -> np.ndarray:
            runs = self._sorted(epoch)
            return runs.shuffled(generator(seed, WINDOWS, epoch, 1)) if count > 1 else runs.order

        order = self._sharing.array(f"order {epoch}", make)
        return windows(order, self.updates, count, generator(seed, WINDOWS, epoch), first_update)

    def plan_window(
        self, lengths: Lengths, pairs: np.ndarray, window: Window, epoch: int
    ) -> Plan | None:
        """Of the window's pairs, as `pairs` numbers them in `lengths`. None if they overflow it."""
        runs = (keep_order if self._in_order else sort_pairs)(lengths, pairs, self._planned)
        arrays = self._arrays(runs, lengths, len(window.updates), epoch, window.number)
        return self._plan_of(arrays) if arrays else None

    def _plan_of(self, arrays: Arrays) -> Plan:
        return Plan(shapes=self.shapes, budget=self._fitted_budget, **arrays)

    def _sorted(self, epoch: int) -> SortedPairs:
        if isinstance(self._pairs, Mixture):
            return sort_pairs(self.lengths, self._pairs.draw(self._seed or 0, epoch), self._planned)
        return self._pairs

    def _arrays(
        self, runs: SortedPairs, lengths: Lengths, updates: int, epoch: int, window: int
    ) -> Arrays | None:
        """Those of a Plan."""
        seed, batches = self._seed, updates * self.batches_per_update
        ends, sizes = self._cut(runs, batches)
        if len(ends) > batches:
            return None
        if seed is None or self._in_order:
            order, groups = runs.order, in_turn(np.arange(len(ends)), updates)
        else:
            order = runs.shuffled(generator(seed, TIES, epoch, window))
            random = generator(seed, BATCHES, epoch, window)
            groups = self._group(sizes, updates, random, first=epoch == window == 0)
        source, target = sizes.source, sizes.target
        if self._varies:  # a pair that has outgrown this device is served plain
            widest = self.shapes.widest(self.shapes.batching.max_tokens)
            source, target = np.minimum(source, widest[0]), np.minimum(target, widest[1])
        return {
            "order": order,
            "bounds": np.concatenate([[0], ends]),
            "source": source,
            "target": target,
            "labels": self._count_labels(runs, lengths, order, ends),
            "pieces": self._pieces(sizes.rows, np.maximum(source, target)),
            "served": np.fromiter(chain.from_iterable(groups), np.int64),
            "starts": np.cumsum([0, *map(len, groups)]),
        }

    def _cut(self, runs: SortedPairs, batches: int) -> tuple[np.ndarray, Sizes]:
        """Where each batch ends, and its size."""
        planned = self._planned
        if self._in_order:
            ends = self._ends if runs is self._pairs else cut_in_order(runs, planned)
        else:
            histogram, own = Histogram.of(runs, planned), self._varies and not planned.buckets
            ends = histogram.cut(
                planned, histogram.least_budget(planned, batches) if own else self._budget
            )
        ends = split_batches(runs, ends, batches, self.shapes.batching.rows_multiple_of)
        return ends, Sizes(np.diff(ends, prepend=0), *padded_sizes(runs, ends))

    def _group(
        self, sizes: Sizes, updates: int, random: np.random.RandomState, *, first: bool
    ) -> Groups:
        heaviest_first = self.shapes.batching.heaviest_first and first
        if self.recipe.version == 1:
            return by_cost(sizes, updates, self.batches_per_update, random, heaviest_first)
        return by_strata(sizes, updates, random, heaviest_first)

    def _pieces(self, rows: np.ndarray, widths: np.ndarray) -> np.ndarray:
        return -(-rows // self.shapes.capacity(widths, self._fitted_budget))

    def _most_pieces(self, widths: np.ndarray | None) -> int:
        """The most that any update is cut into, since the accumulation cannot vary."""
        slots = self.batches_per_update
        if self._fitted_budget == self._budget:
            return slots
        if self._varies or isinstance(self._pairs, Mixture):
            assert widths is not None
            return slots * int(
                self._pieces(self._planned.capacity(widths, self._budget), widths).max()
            )
        _, sizes = self._cut(self._pairs, self._batches)
        pieces = self._pieces(sizes.rows, np.maximum(sizes.source, sizes.target))
        if self._in_order or self.recipe.version == 1 or len(sizes) < self._batches:
            return slots * int(pieces.max())
        return int(pieces[sizes.by_length()].reshape(slots, -1).max(axis=1).sum())

    def _count_labels(
        self, runs: SortedPairs, lengths: Lengths, order: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        rounded = self.shapes.buckets or self.shapes.batching.pad_to_multiple_of > 1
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


def raise_overflow(epoch: int) -> NoReturn:
    raise SeqdmError(
        f"The pairs drawn for epoch {epoch} are improbably long and overflow its batches. "
        "Resume with another seed and on_mismatch='new_epoch'."
    )


def _nearest_count(labels: float, tokens_per_update: int) -> int:
    fewer = max(1, int(labels // tokens_per_update))
    return min(fewer, fewer + 1, key=lambda count: abs(labels / count - tokens_per_update))
