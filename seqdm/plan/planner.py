"""Plan an epoch: a pure function of the pairs' lengths, the settings, the seed and the epoch.

Once for a run, the planner fixes the number of updates and of batches in each, since Lightning
reads an epoch's length only once. Then for each epoch it does this:

1. Take every pair, or draw each corpus's quota (mixing.py). A mixed epoch is drawn as rounds in
   which no pair occurs twice (rounds.py), and the further steps keep those apart.
2. Sort the pairs by padded shape, and shuffle those of the same shape (sampler.py, as are 3 to 5).
3. Cut that order into batches under the token budget. The budget is first lowered as far as the
   fixed number of batches allows, so that they come out even.
4. Split the costliest batches until there are exactly that many.
5. Group them into updates, each of which gets a random batch from every stratum of length.

The result is a `Plan`, whose updates sharding.py spreads over the ranks. Evaluation skips what is
random, and `shuffle=False` the sorting too. Under augmentation, steps 2 to 5 are done for one
window of the epoch at a time (windows.py).

There are two budgets. Updates are planned under `PlanRules.tokens`, which a resumed run keeps. If
the device's `max_tokens` is lower, each batch is served in several pieces.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.plan.mixing import Mixture
from seqdm.plan.rounds import (
    RoundCounts,
    Rounds,
    RoundsPartition,
    affordable_rounds,
    batches_in_rounds,
    count_rounds,
    pass_orders,
    with_longest_first,
)
from seqdm.plan.sampler import (
    BATCHES,
    TIES,
    WINDOWS,
    BatchSizes,
    GroupBatches,
    Histogram,
    SortedPairs,
    count_pieces,
    cut_in_order,
    group_by_rounds,
    group_by_strata,
    group_in_order,
    keep_order,
    random_stream,
    sort_pairs,
    split_batches,
)
from seqdm.plan.shapes import Lengths, Shapes, ceil_div
from seqdm.plan.windows import (
    CorpusSize,
    Growth,
    Partition,
    SampleSpec,
    SequentialPartition,
    StratifiedPartition,
    WindowPairs,
    Windows,
    count_windows,
    draw_samples,
)
from seqdm.storage.shared import Arrays, SharedArrays

# The plan versions of a fresh run: a plain one, an augmented one, and any that mixes by quota.
PLAIN_VERSION, WINDOWS_VERSION, ROUNDS_VERSION = 2, 3, 4

_BATCHES_AT_ONCE = 1000  # whose labels are counted together, which bounds the memory


class PlanRules(NamedTuple):
    """The planning rules that a run starts with, and keeps when it is resumed.

    A checkpoint holds only a version and a position, so the order is stored data. To change any
    order, raise the version, make the step a field here, and put its former rule in
    migrate/orders.py.
    """

    tokens: int  # the budget of a planned batch
    version: int = PLAIN_VERSION
    group: GroupBatches = group_by_strata
    count_windows: Callable[[int, float, bool], int] = count_windows
    draw_samples: Callable[[list[CorpusSize], bool], list[SampleSpec]] = draw_samples
    heaviest_of_all_windows: bool = True  # whether `heaviest_first` looks beyond the first window
    # Under a schedule, what its stages needed when the run began. Later ones may have changed.
    rounds: RoundCounts | None = None
    # In place of rounds, what draws a mixed epoch in one piece, from a seed and the epoch's number.
    draw_whole: Callable[[Mixture, int, int], np.ndarray] | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The batches and updates of an epoch, or of one of its windows."""

    shapes: Shapes
    budget: int  # the most padded tokens in a batch that is served
    order: np.ndarray  # pair numbers; batch b is order[bounds[b] : bounds[b + 1]]
    bounds: np.ndarray
    source: np.ndarray  # each batch's columns
    target: np.ndarray
    labels: np.ndarray  # each batch's number of labels
    pieces: np.ndarray  # into how many each batch must be split to keep to the budget
    served: np.ndarray  # batch numbers; update u is served[starts[u] : starts[u + 1]]
    starts: np.ndarray

    @property
    def updates(self) -> range:
        return range(len(self.starts) - 1)

    def batches_of(self, update: int) -> list[int]:
        return self.served[self.starts.item(update) : self.starts.item(update + 1)].tolist()


class Planner:
    """Fixes an epoch's number of updates and batches, and plans any epoch to match.

    Attributes:
        pairs: The number of pairs in an epoch.
        labels: The number of labels in an epoch. It is an estimate if epochs differ.
        updates: The number of updates in an epoch.
        batches_per_update: The planned batches of an update, on all ranks together.
        windows: The epoch's windows. Without augmentation there is one.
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
        """Work out what is the same in every epoch.

        Args:
            lengths: Those of all pairs before augmentation, by pair number.
            pairs: A mixture, or a function that lists the pairs of every epoch. It is not called
                if another process has already sorted them.
            shapes: With this device's `max_tokens`.
            rules: Those of a fresh run, or of the saved one.
            seed: None for evaluation.
            slots: The world size times the accumulation. `tokens_per_update` takes its place, and
                so makes the updates independent of the hardware.
            growth: The effect of augmentation, if there is any.
            sharing: Its key must identify `lengths` and `pairs`.
        """
        self.lengths, self.shapes, self.rules, self._seed = lengths, shapes, rules, seed
        batching = replace(shapes.batching, max_tokens=rules.tokens)
        self._plan_shapes = plan_shapes = replace(shapes, batching=batching)
        self._in_order = seed is not None and not batching.shuffle
        # Whether the lengths to come are unknown, so that each plan has to find its own budget.
        self._lengths_vary = bool(growth) or (isinstance(pairs, Mixture) and pairs.scheduled)
        sharing = sharing.given(repr(shapes), rules.tokens, rules.version, rules.rounds)

        # Count an epoch's pairs and labels, and the batches that it needs at the full budget.
        self._data, histogram = self._sort_once(pairs, sharing)
        if isinstance(self._data, Mixture):
            self.pairs, self.labels = sum(self._data.quotas), self._data.mean_labels(lengths)
        else:
            self.pairs, self.labels = len(self._data.order), lengths.total_labels(self._data.order)
        if histogram:
            needed = histogram.count_batches(plan_shapes)
        else:
            self._in_order_ends = cut_in_order(self._sorted(0), plan_shapes)
            needed = len(self._in_order_ends)
        self._rounds: Rounds | None = None
        if histogram and isinstance(self._data, Mixture) and not rules.draw_whole:
            self._rounds = self._rounds_of(self._data, histogram, sharing)
            needed = max(needed, self._rounds.batches)
            self._lengths_vary |= self._rounds.most > 1
        windows = 1
        if growth:
            tokens = growth.epoch_tokens(plan_shapes)
            windows = rules.count_windows(self.pairs, tokens, self._in_order)
            # Each window ends with a batch that is not full, or with one in each bucket.
            partial_batches = windows * (1 + len(shapes.buckets))
            needed = math.ceil(needed * growth.batch_ratio(plan_shapes)) + partial_batches
            self.labels *= growth.label_ratio(plan_shapes)
        needed = min(needed, self.pairs)

        # Round that up to whole updates.
        if seed is not None and batching.tokens_per_update is not None:
            self.updates = min(_count_updates(self.labels, batching.tokens_per_update), self.pairs)
            self.batches_per_update = ceil_div(needed, self.updates)
        else:
            self.updates, self.batches_per_update = ceil_div(needed, slots), slots
        self.windows = Windows(self.updates, windows)
        batches = self.updates * self.batches_per_update

        # Lower the budget so that the pairs spread evenly over those batches.
        self._budget = rules.tokens
        if histogram and seed is not None and needed < batches and not self._lengths_vary:
            self._budget = histogram.least_budget(plan_shapes, batches)
        self._device_budget = min(self._budget, shapes.batching.max_tokens)
        self._pieces_per_update = self._max_pieces_per_update(histogram, growth)
        self._sharing = sharing.given(seed, self.updates, batches, self._budget, self._lengths_vary)

    def accumulation(self, world_size: int) -> int:
        """Return how many batches each rank serves in an update."""
        return ceil_div(self._pieces_per_update, world_size)

    def plan(self, epoch: int) -> Plan:
        """Return the plan of an epoch without augmentation. A machine's ranks share its arrays."""

        def make() -> Arrays:
            if self._rounds:
                drawn = self._rounds.draw(epoch, self._rounds.ends(epoch))
                rounds = self._sorted_rounds(drawn, self.lengths, self.updates)
            else:
                rounds = [self._sorted(epoch)]
            arrays = self._plan_arrays(rounds, self.lengths, self.updates, epoch, 0)
            if arrays is None:
                raise overflow_error(epoch)
            return arrays

        return self._as_plan(self._sharing.arrays(f"plan {epoch}", make))

    def partition(self, epoch: int) -> Partition:
        """Return which of an augmented epoch's pairs each window holds."""
        if self._in_order:
            return SequentialPartition(self._sorted(epoch).order, self.windows, self._in_order_ends)
        if self._rounds:
            return self._partition_rounds(self._rounds, epoch)
        seed = self._seed or 0
        order = self._sharing.array(
            f"order {epoch}",
            lambda: self._sorted(epoch).shuffled(random_stream(seed, WINDOWS, epoch, 1)),
        )
        longest_first = 0
        if self._gathers_heaviest(epoch, 0):  # then it needs a full batch of the longest pairs
            max_width = self._plan_shapes.widths(self.lengths.take(order[-1:]))
            longest_first = self._plan_shapes.capacity(max_width, self._budget).item()
        random = random_stream(seed, WINDOWS, epoch)
        return StratifiedPartition(order, self.windows, random, longest_first)

    def plan_window(self, lengths: Lengths, window: WindowPairs, epoch: int) -> Plan | None:
        """Return a window's plan, or None if pairs of these lengths overflow its updates.

        `lengths` has only the window's pairs, and the plan's pair numbers index it.
        """
        updates = len(window.updates)
        if window.rounds is None:
            arrange = keep_order if self._in_order else sort_pairs
            rounds = [arrange(lengths, np.arange(len(lengths.target)), self._plan_shapes)]
        else:
            by_round = np.argsort(window.rounds, kind="stable")
            drawn = np.split(by_round, np.bincount(window.rounds).cumsum()[:-1])
            rounds = self._sorted_rounds(drawn, lengths, updates)
        arrays = self._plan_arrays(rounds, lengths, updates, epoch, window.number)
        return None if arrays is None else self._as_plan(arrays)

    def _rounds_of(self, mixture: Mixture, histogram: Histogram, sharing: SharedArrays) -> Rounds:
        seed = self._seed or 0
        orders = sharing.given(seed).arrays(
            "passes", lambda: pass_orders(mixture, self.lengths, seed)
        )
        counts = self.rules.rounds or count_rounds([mixture.quotas], mixture.sizes.tolist())
        most = affordable_rounds(counts, histogram, self._plan_shapes)
        batches = batches_in_rounds(histogram, self._plan_shapes, most)
        return Rounds(mixture, list(orders.values()), most, batches)

    def _partition_rounds(self, rounds: Rounds, epoch: int) -> Partition:
        def make() -> Arrays:
            arrays = rounds.in_order(epoch, self.windows)
            if self._gathers_heaviest(epoch, 0):
                widths = self._plan_shapes.widths(self.lengths.take(arrays["order"]))
                count = self._plan_shapes.capacity(widths.max(), self._budget).item()
                arrays["order"] = with_longest_first(arrays["order"], widths, count)
            return arrays

        return RoundsPartition(
            **self._sharing.arrays(f"rounds {epoch} in {self.windows.count} windows", make),
            windows=self.windows,
        )

    def _sorted_rounds(
        self, drawn: list[np.ndarray], lengths: Lengths, updates: int
    ) -> list[SortedPairs]:
        """Sort each round. If they overflow the updates, join the smallest to its neighbour."""
        shapes, batches = self._plan_shapes, updates * self.batches_per_update
        rounds = [sort_pairs(lengths, pairs, shapes) for pairs in drawn if len(pairs)]
        counts = list(map(self._count_batches, rounds))
        while len(rounds) > 1 and sum(counts) > batches:
            first = int(np.argmin(np.add(counts[:-1], counts[1:])))
            both = slice(first, first + 2)
            joined = sort_pairs(lengths, SortedPairs.concatenate(rounds[both]).order, shapes)
            rounds[both], counts[both] = [joined], [self._count_batches(joined)]
        return rounds

    def _count_batches(self, runs: SortedPairs) -> int:
        return Histogram.of(runs, self._plan_shapes).count_batches(self._plan_shapes, self._budget)

    def _sort_once(
        self, pairs: Callable[[], np.ndarray] | Mixture, sharing: SharedArrays
    ) -> tuple[SortedPairs | Mixture, Histogram | None]:
        """Return the pairs, sorted if every epoch has the same, and a histogram for any epoch.

        Pairs that keep their order have no histogram.
        """
        lengths, shapes = self.lengths, self._plan_shapes
        if isinstance(pairs, Mixture):
            bound = sharing.arrays("bound", lambda: vars(pairs.upper_bound(lengths, shapes)))
            return pairs, Histogram(**bound)
        if self._in_order:
            return keep_order(lengths, pairs(), shapes), None
        arrays = sharing.arrays("sorted", lambda: vars(sort_pairs(lengths, pairs(), shapes)))
        runs = SortedPairs(**arrays)
        return runs, Histogram.of(runs, shapes)

    def _sorted(self, epoch: int) -> SortedPairs:
        if isinstance(self._data, SortedPairs):
            return self._data
        assert self.rules.draw_whole
        drawn = self.rules.draw_whole(self._data, self._seed or 0, epoch)
        return sort_pairs(self.lengths, drawn, self._plan_shapes)

    def _plan_arrays(
        self, rounds: list[SortedPairs], lengths: Lengths, updates: int, epoch: int, window: int
    ) -> Arrays | None:
        """Return the arrays of a Plan, or None if the pairs do not fit into that many updates."""
        seed, batches = self._seed, updates * self.batches_per_update
        cuts = self._cut_rounds(rounds, batches, self._gathers_heaviest(epoch, window))
        runs, ends = SortedPairs.concatenate(rounds), np.concatenate(cuts)
        if len(ends) > batches:
            return None
        sizes = BatchSizes.of(runs, ends)
        if seed is None or self._in_order:
            order, groups = runs.order, group_in_order(np.arange(len(ends)), updates)
        else:
            order = runs.shuffled(random_stream(seed, TIES, epoch, window))
            random = random_stream(seed, BATCHES, epoch, window)
            heaviest_first = self.shapes.batching.heaviest_first and epoch == window == 0
            if len(rounds) > 1:
                round_ends = np.cumsum(list(map(len, cuts)))
                groups = group_by_rounds(sizes, updates, round_ends, random, heaviest_first)
            else:
                per_update = self.batches_per_update
                groups = self.rules.group(sizes, updates, per_update, random, heaviest_first)
        source, target = sizes.source, sizes.target
        if self._lengths_vary:  # a pair that has outgrown this device is served plain
            max_source, max_target = self.shapes.max_columns(self.shapes.batching.max_tokens)
            source, target = np.minimum(source, max_source), np.minimum(target, max_target)
        bounds = np.concatenate([[0], ends])
        return {
            "order": order,
            "bounds": bounds,
            "source": source,
            "target": target,
            "labels": count_labels(lengths, order, bounds),
            "pieces": self._pieces(sizes.rows, np.maximum(source, target)),
            "served": np.fromiter(chain.from_iterable(groups), np.int64),
            "starts": np.cumsum([0, *map(len, groups)]),
        }

    def _as_plan(self, arrays: Arrays) -> Plan:
        return Plan(shapes=self.shapes, budget=self._device_budget, **arrays)

    def _cut_rounds(
        self, rounds: list[SortedPairs], batches: int, keeps_heaviest: bool
    ) -> list[np.ndarray]:
        """Share the batches among the rounds. Return where each round's batches end among all."""
        sizes, counts = [len(runs.order) for runs in rounds], [batches]
        if len(rounds) > 1:
            needed = list(map(self._count_batches, rounds))
            # Each spare batch goes to the round whose batches have the most rows.
            counts = count_pieces(sizes, [1] * len(rounds), needed, batches)
        return [
            start + self._cut(runs, count, keeps_heaviest=keeps_heaviest and start == 0)
            for start, runs, count in zip(
                accumulate(sizes, initial=0), rounds, counts, strict=False
            )
        ]

    def _cut(self, runs: SortedPairs, batches: int, *, keeps_heaviest: bool = False) -> np.ndarray:
        """Return where each batch ends: `batches` of them, unless the pairs are too many or few.

        With `keeps_heaviest`, the heaviest batches stay as large as the budget allows.
        """
        shapes, budget = self._plan_shapes, self._budget
        if self._in_order:
            ends = self._in_order_ends if runs is self._data else cut_in_order(runs, shapes)
        else:
            histogram = Histogram.of(runs, shapes)
            # A bucket's row count follows from the budget, and must be the same in every plan.
            if self._lengths_vary and not shapes.buckets and not keeps_heaviest:
                budget = histogram.least_budget(shapes, batches)
            ends = histogram.cut(shapes, budget)
        spared = BatchSizes.of(runs, ends).heaviest(1) if keeps_heaviest else []
        return split_batches(runs, ends, batches, shapes.batching.rows_multiple_of, spared)

    def _gathers_heaviest(self, epoch: int, window: int) -> bool:
        """Return True if this window must hold batches as heavy as any of the later windows'."""
        wanted = self.shapes.batching.heaviest_first and self.rules.heaviest_of_all_windows
        return wanted and epoch == window == 0 and self.windows.count > 1

    def _pieces(self, rows: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Return into how many pieces batches of these sizes must be split to fit this device."""
        return ceil_div(rows, self.shapes.capacity(widths, self._device_budget))

    def _max_pieces_per_update(self, histogram: Histogram | None, growth: Growth | None) -> int:
        """Return a bound on the pieces of any update, since the accumulation cannot vary."""
        per_update, batches = self.batches_per_update, self.updates * self.batches_per_update
        if self._device_budget == self._budget:
            return per_update

        # Where epochs differ, any batch may be a full one of any width that can occur.
        if growth:
            widths = np.arange(min(growth.max_width, self.rules.tokens)) + 1
            return per_update * self._max_pieces_of_full_batch(widths)
        if isinstance(self._data, Mixture):
            assert histogram is not None
            return per_update * self._max_pieces_of_full_batch(histogram.widths)

        # Otherwise every epoch has the same batch sizes.
        sizes = BatchSizes.of(self._data, self._cut(self._data, batches))
        pieces = self._pieces(sizes.rows, np.maximum(sizes.source, sizes.target))
        if self._in_order or self.rules.group is not group_by_strata or len(sizes) < batches:
            return per_update * int(pieces.max())
        # An update has one batch of each stratum.
        strata = pieces[sizes.by_length()].reshape(per_update, -1)
        return int(strata.max(axis=1).sum())

    def _max_pieces_of_full_batch(self, widths: np.ndarray) -> int:
        rows = self._plan_shapes.capacity(widths, self._budget)
        return int(self._pieces(rows, widths).max())


def count_labels(lengths: Lengths, order: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the number of labels in each batch. `order` and `bounds` are as in a Plan."""
    counts = []
    for first in range(0, len(bounds) - 1, _BATCHES_AT_ONCE):
        block = bounds[first : first + _BATCHES_AT_ONCE + 1]
        labels = lengths.labels.take(order[block[0] : block[-1]])
        counts.append(np.add.reduceat(labels, block[:-1] - block[0], dtype=np.int64))
    return np.concatenate(counts)


def overflow_error(epoch: int) -> SeqdmError:
    return SeqdmError(
        f"The pairs drawn for epoch {epoch} are improbably long and overflow its batches. "
        "Resume with another seed and on_mismatch='new_epoch'."
    )


def _count_updates(labels: float, tokens_per_update: int) -> int:
    """Return the number of updates whose mean size is nearest to `tokens_per_update`."""
    fewer = max(1, int(labels // tokens_per_update))
    return min(fewer, fewer + 1, key=lambda count: abs(labels / count - tokens_per_update))
