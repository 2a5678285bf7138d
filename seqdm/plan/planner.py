"""Plan epochs as a pure function of lengths, settings, seed and epoch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.plan.cutting import Histogram, cut_in_order, padded_sizes, split_batches
from seqdm.plan.grouping import Grouping, Sizes, by_strata, in_turn
from seqdm.plan.mixing import Mixture
from seqdm.plan.shapes import Shapes
from seqdm.plan.sorting import (
    BATCHES,
    TIES,
    WINDOWS,
    Lengths,
    SortedPairs,
    generator,
    keep_order,
    sort_pairs,
)
from seqdm.plan.windows import (
    Allotment,
    CorpusSize,
    Deal,
    Draw,
    Growth,
    InOrder,
    Windows,
    count_windows,
    draw_samples,
)
from seqdm.storage.shared import Arrays, SharedArrays

# Checkpoints hold the version. If any order ever changes, raise it, and give the old rules to a
# release's file in checkpoint/. A plain epoch has no windows, so fewer changes concern it.
PLAIN_VERSION, WINDOWS_VERSION = 2, 3


class PlanRules(NamedTuple):
    tokens: int  # the budget of a planned batch
    version: int = PLAIN_VERSION
    # The rules of that version.
    group: Grouping = by_strata
    count_windows: Callable[[int, float, bool], int] = count_windows
    draw_samples: Callable[[list[CorpusSize], bool], list[Draw]] = draw_samples
    heaviest_of_all_windows: bool = True  # whether `heaviest_first` looks beyond the first window


@dataclass(frozen=True, kw_only=True)
class Plan:
    shapes: Shapes
    budget: int  # the most padded tokens in a batch that is served
    order: np.ndarray  # pair numbers; batch b is order[bounds[b] : bounds[b + 1]]
    bounds: np.ndarray
    source: np.ndarray  # each batch's columns
    target: np.ndarray
    labels: np.ndarray  # each batch's count
    pieces: np.ndarray  # into how many each batch must be cut to keep to the budget
    served: np.ndarray  # batch numbers; update u is served[starts[u] : starts[u + 1]]
    starts: np.ndarray

    @property
    def updates(self) -> range:
        return range(len(self.starts) - 1)

    def batches_of(self, update: int) -> list[int]:
        return self.served[self.starts.item(update) : self.starts.item(update + 1)].tolist()


_BATCHES_AT_ONCE = 1000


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
        rules: PlanRules,
        *,
        seed: int | None,
        slots: int = 1,
        growth: Growth | None = None,
        sharing: SharedArrays = SharedArrays(),
    ) -> None:
        """`sharing` must have a key that identifies `lengths` and `pairs`."""
        self.lengths, self.shapes, self.rules, self._seed = lengths, shapes, rules, seed
        batching = replace(shapes.batching, max_tokens=rules.tokens)
        self._planned = planned = replace(shapes, batching=batching)
        self._in_order = seed is not None and not batching.shuffle
        sharing = sharing.given(repr(shapes), rules.tokens, rules.version)
        histogram = self._survey(pairs, sharing)
        needed = histogram.count_batches(planned, rules.tokens) if histogram else len(self._ends)
        windows = 1
        if growth:
            windows = rules.count_windows(self.pairs, growth.epoch_tokens(planned), self._in_order)
            # Each window ends with a part batch, or with one in each bucket.
            needed = math.ceil(needed * growth.batches(planned)) + windows * (
                1 + len(shapes.buckets)
            )
            self.labels *= growth.labels(planned)
        needed = min(needed, self.pairs)

        if seed is not None and batching.tokens_per_update is not None:
            self.updates = min(_nearest_count(self.labels, batching.tokens_per_update), self.pairs)
            self.batches_per_update = -(-needed // self.updates)
        else:
            self.updates, self.batches_per_update = -(-needed // slots), slots
        self.windows = Windows(self.updates, windows)
        self._batches = self.updates * self.batches_per_update

        # Where lengths vary from plan to plan, each plan finds its own least budget instead.
        self._varies = bool(growth) or (isinstance(pairs, Mixture) and pairs.later is not None)
        self._budget = rules.tokens
        if histogram and seed is not None and needed < self._batches and not self._varies:
            self._budget = histogram.least_budget(planned, self._batches)
        self._fitted_budget = min(self._budget, shapes.batching.max_tokens)
        self._sharing = sharing.given(seed, self.updates, self._batches, self._budget, self._varies)
        widths = histogram.widths if histogram else None
        if growth:
            widths = np.arange(min(growth.widest, rules.tokens)) + 1
        self._pieces_per_update = self._most_pieces(widths)

    def accumulation(self, world_size: int) -> int:
        return -(-self._pieces_per_update // world_size)

    def plan(self, epoch: int) -> Plan:
        """The plan of a plain epoch, which is one window."""

        def make() -> Arrays:
            arrays = self._arrays(self._sorted(epoch), self.lengths, self.updates, epoch, 0)
            if not arrays:
                raise overflow_error(epoch)
            return arrays

        return self._plan_of(self._sharing.arrays(f"plan {epoch}", make))

    def share_out(self, epoch: int) -> Deal | InOrder:
        """Share out among its windows the pairs of an epoch whose lengths are yet to change."""
        if self._in_order:
            return InOrder(self._sorted(epoch).order, self.windows, self._ends)
        seed, longest = self._seed or 0, 0
        order = self._sharing.array(
            f"order {epoch}",
            lambda: self._sorted(epoch).shuffled(generator(seed, WINDOWS, epoch, 1)),
        )
        if self._holds_heaviest(epoch, 0):  # then it needs a full batch of the longest pairs
            last = self.lengths.take(order[-1:])
            width = np.maximum(*self._planned.pad(last.source, last.target))
            longest = self._planned.capacity(width, self._budget).item()
        return Deal(order, self.windows, generator(seed, WINDOWS, epoch), longest)

    def plan_window(self, lengths: Lengths, allotment: Allotment, epoch: int) -> Plan | None:
        """Plan a window's pairs, numbered as in `lengths`. None if they overflow its updates."""
        pairs = np.arange(len(lengths.target))
        runs = (keep_order if self._in_order else sort_pairs)(lengths, pairs, self._planned)
        arrays = self._arrays(runs, lengths, len(allotment.updates), epoch, allotment.number)
        return self._plan_of(arrays) if arrays else None

    def _survey(
        self, pairs: Callable[[], np.ndarray] | Mixture, sharing: SharedArrays
    ) -> Histogram | None:
        """Count an epoch's pairs and labels, and give its widths unless it keeps its order."""
        lengths, planned, histogram = self.lengths, self._planned, None
        self._pairs: SortedPairs | Mixture
        if isinstance(pairs, Mixture):
            self._pairs, self.pairs, self.labels = (
                pairs,
                sum(pairs.quotas),
                pairs.mean_labels(lengths),
            )
            return Histogram(
                **sharing.arrays("bound", lambda: vars(pairs.upper_bound(lengths, planned)))
            )
        if self._in_order:
            runs = keep_order(lengths, pairs(), planned)
            self._ends = cut_in_order(runs, planned)
        else:
            arrays = sharing.arrays("sorted", lambda: vars(sort_pairs(lengths, pairs(), planned)))
            runs = SortedPairs(**arrays)
            histogram = Histogram.of(runs, planned)
        self._pairs, self.pairs, self.labels = (
            runs,
            len(runs.order),
            lengths.total_labels(runs.order),
        )
        return histogram

    def _holds_heaviest(self, epoch: int, window: int) -> bool:
        """Whether this window is to hold batches as heavy as any of the later windows'."""
        wanted = self.shapes.batching.heaviest_first and self.rules.heaviest_of_all_windows
        return wanted and epoch == window == 0 and self.windows.count > 1

    def _plan_of(self, arrays: Arrays) -> Plan:
        return Plan(shapes=self.shapes, budget=self._fitted_budget, **arrays)

    def _sorted(self, epoch: int) -> SortedPairs:
        if isinstance(self._pairs, Mixture):
            return sort_pairs(self.lengths, self._pairs.draw(self._seed or 0, epoch), self._planned)
        return self._pairs

    def _arrays(
        self, runs: SortedPairs, lengths: Lengths, updates: int, epoch: int, window: int
    ) -> Arrays | None:
        """The arrays of a Plan, or None if the pairs do not fit into that many updates."""
        seed, batches = self._seed, updates * self.batches_per_update
        ends, sizes = self._cut(runs, batches, heaviest=self._holds_heaviest(epoch, window))
        if len(ends) > batches:
            return None
        if seed is None or self._in_order:
            order, groups = runs.order, in_turn(np.arange(len(ends)), updates)
        else:
            order = runs.shuffled(generator(seed, TIES, epoch, window))
            random = generator(seed, BATCHES, epoch, window)
            heaviest_first = self.shapes.batching.heaviest_first and epoch == window == 0
            groups = self.rules.group(
                sizes, updates, self.batches_per_update, random, heaviest_first
            )
        source, target = sizes.source, sizes.target
        if self._varies:  # a pair that has outgrown this device is served plain
            widest = self.shapes.widest(self.shapes.batching.max_tokens)
            source, target = np.minimum(source, widest[0]), np.minimum(target, widest[1])
        return {
            "order": order,
            "bounds": np.concatenate([[0], ends]),
            "source": source,
            "target": target,
            "labels": _count_labels(lengths, order, ends),
            "pieces": self._pieces(sizes.rows, np.maximum(source, target)),
            "served": np.fromiter(chain.from_iterable(groups), np.int64),
            "starts": np.cumsum([0, *map(len, groups)]),
        }

    def _cut(
        self, runs: SortedPairs, batches: int, *, heaviest: bool = False
    ) -> tuple[np.ndarray, Sizes]:
        """Where each batch ends, and its size. `heaviest` keeps the heaviest at the full budget."""
        planned, budget = self._planned, self._budget
        if self._in_order:
            ends = self._ends if runs is self._pairs else cut_in_order(runs, planned)
        else:
            histogram = Histogram.of(runs, planned)
            if self._varies and not planned.buckets and not heaviest:  # buckets keep their shapes
                budget = histogram.least_budget(planned, batches)
            ends = histogram.cut(planned, budget)
        spared = _sizes(runs, ends).heaviest(1) if heaviest else []
        ends = split_batches(runs, ends, batches, self.shapes.batching.rows_multiple_of, spared)
        return ends, _sizes(runs, ends)

    def _pieces(self, rows: np.ndarray, widths: np.ndarray) -> np.ndarray:
        return -(-rows // self.shapes.capacity(widths, self._fitted_budget))

    def _most_pieces(self, widths: np.ndarray | None) -> int:
        """The most pieces that any update is cut into, since the accumulation cannot vary."""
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
        if self._in_order or self.rules.group is not by_strata or len(sizes) < self._batches:
            return slots * int(pieces.max())
        return int(pieces[sizes.by_length()].reshape(slots, -1).max(axis=1).sum())


def _sizes(runs: SortedPairs, ends: np.ndarray) -> Sizes:
    return Sizes(np.diff(ends, prepend=0), *padded_sizes(runs, ends))


def _count_labels(lengths: Lengths, order: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each batch's labels. They are counted for some batches at a time, to bound the memory."""
    bounds, counts = np.concatenate([[0], ends]), []
    for first in range(0, len(ends), _BATCHES_AT_ONCE):
        some = bounds[first : first + _BATCHES_AT_ONCE + 1]
        labels = lengths.labels.take(order[some[0] : some[-1]])
        counts.append(np.add.reduceat(labels, some[:-1] - some[0], dtype=np.int64))
    return np.concatenate(counts)


def overflow_error(epoch: int) -> SeqdmError:
    return SeqdmError(
        f"The pairs drawn for epoch {epoch} are improbably long and overflow its batches. "
        "Resume with another seed and on_mismatch='new_epoch'."
    )


def _nearest_count(labels: float, tokens_per_update: int) -> int:
    fewer = max(1, int(labels // tokens_per_update))
    return min(fewer, fewer + 1, key=lambda count: abs(labels / count - tokens_per_update))
