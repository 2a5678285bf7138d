"""An epoch is a series of windows: pairs whose rows are made and planned together.

A plain epoch is one window, whose rows are the stored ones.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from seqdm.augment.augmenter import Changed
from seqdm.batch.collator import RowSource
from seqdm.batch.rows import Rows
from seqdm.plan.planner import Plan, Planner, overflow_error
from seqdm.plan.shapes import Lengths
from seqdm.plan.windows import Partition, WindowPairs
from seqdm.serve.split import Split

# Rows are changed so many tokens at a time, which bounds the memory that a change needs.
_TASK_TOKENS = 500_000


class ChangeTask(NamedTuple):
    pairs: np.ndarray
    epoch: int


# Carries out the tasks in order, in this process or in workers.
Changer = Callable[[Iterable[ChangeTask]], Generator[Changed, None, None]]


@dataclass(frozen=True)
class RowsInMemory:
    rows: Rows
    firsts: np.ndarray

    def take(self, pairs: np.ndarray) -> Rows:
        return self.rows.take(pairs)


@dataclass(frozen=True)
class Window:
    """Some of an epoch's updates. The plan's pair numbers index `rows` and `lengths`."""

    first_update: int
    plan: Plan
    rows: RowSource
    lengths: Lengths
    served_plain: int = 0  # pairs whose changed form did not fit
    too_wide: int = 0  # those of them that would have fitted on a larger device


class Epochs:
    """Makes any window of any epoch, as a pure function of the two numbers."""

    def __init__(self, split: Split, planner: Planner) -> None:
        self.split, self.planner = split, planner
        self._shared_out: dict[int, Partition] = {}  # for the latest epoch only

    def windows(self, epoch: int) -> Iterator[Window]:
        return (self.window(epoch, number) for number in range(self.planner.windows.count))

    def window(self, epoch: int, number: int, changer: Changer | None = None) -> Window:
        split, planner, augmenter = self.split, self.planner, self.split.augmenter
        if augmenter is None:
            return Window(0, planner.plan(epoch), split.plain.in_epoch(epoch), split.lengths)
        if (shared_out := self._shared_out.get(epoch)) is None:
            self._shared_out = {epoch: (shared_out := planner.partition(epoch))}
        allotment = shared_out.window(number)
        pairs = allotment.pairs.astype(np.int64)
        plain = split.lengths.take(pairs)
        count = -(-int(plain.source.sum() + plain.target.sum()) // _TASK_TOKENS)
        tasks = [ChangeTask(some, epoch) for some in np.array_split(pairs, min(count, len(pairs)))]
        results = changer(tasks) if changer else (augmenter.change(*task) for task in tasks)
        parts, usable = zip(*results, strict=True)
        changed = Changed(Rows.concatenate(parts), np.concatenate(usable))
        return self._planned(changed, plain, allotment, epoch)

    def _planned(
        self, changed: Changed, plain: Lengths, allotment: WindowPairs, epoch: int
    ) -> Window:
        """Plan the changed rows. Those that do not fit give way to their plain form."""
        split, grown = self.split, self.split.lengths_of_rows(changed.rows)
        chosen = changed.usable & split.shapes.fits(grown, self.planner.rules.tokens)
        plan, chosen = self._fitted_plan(grown, plain, chosen, allotment, epoch)
        # The plan must not depend on this device's budget, so these rows keep their places in it.
        fits_here = split.shapes.fits(grown, split.batching.max_tokens)
        too_wide = chosen & ~fits_here
        lengths = grown.where(chosen & fits_here, plain)
        if too_wide.any():
            labels = np.add.reduceat(lengths.labels[plan.order], plan.bounds[:-1], dtype=np.int64)
            plan = replace(plan, labels=labels)
        unchanged = np.flatnonzero(~(chosen & fits_here))
        stored = split.plain.in_epoch(epoch).take(allotment.pairs[unchanged].astype(np.int64))
        rows = changed.rows.with_rows(unchanged, stored.columns)
        return Window(
            first_update=allotment.updates.start,
            plan=plan,
            rows=RowsInMemory(rows, np.searchsorted(allotment.pairs, split.plain.firsts)),
            lengths=lengths,
            served_plain=len(unchanged),
            too_wide=int(too_wide.sum()),
        )

    def _fitted_plan(
        self, grown: Lengths, plain: Lengths, chosen: np.ndarray, allotment: WindowPairs, epoch: int
    ) -> tuple[Plan, np.ndarray]:
        """A plan that fits the window, and `chosen` without the most grown pairs if need be."""
        chosen = chosen.copy()
        growth = np.maximum(grown.source, grown.target) - np.maximum(plain.source, plain.target)
        count = 1 + len(chosen) // 200
        while (
            plan := self.planner.plan_window(grown.where(chosen, plain), allotment, epoch)
        ) is None:
            if not chosen.any():
                raise overflow_error(epoch)
            chosen[np.lexsort((-growth, ~chosen))[:count]] = False
            count *= 2
        return plan, chosen
