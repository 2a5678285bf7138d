"""The stretches of an epoch that are planned together: all of it, or each augmented window."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqdm.batches.collator import Collator
from seqdm.planning.plan import Plan
from seqdm.planning.planner import Planner, raise_overflow
from seqdm.planning.sorting import Lengths
from seqdm.planning.windows import Window
from seqdm.serving.split import PlannedSplit, lengths_of


class Part(NamedTuple):
    first_update: int
    plan: Plan
    collator: Collator
    lengths: Lengths
    firsts: list[int]  # each corpus's first pair number
    served_plain: int = 0  # pairs whose augmented form did not fit


def parts(
    split: PlannedSplit, planner: Planner, epoch: int, first_update: int = 0
) -> Iterator[Part]:
    if split.augmenter is None:
        whole = Part(0, planner.plan(epoch), split.collator, split.lengths, split.firsts[:-1])
        return iter([whole])
    return (
        _augmented(split, planner, window, epoch) for window in planner.windows(epoch, first_update)
    )


def _augmented(split: PlannedSplit, planner: Planner, window: Window, epoch: int) -> Part:
    assert split.augmenter is not None
    pairs = np.sort(window.pairs).astype(np.int64)
    shares = enumerate(np.split(pairs, np.searchsorted(pairs, split.firsts[1:-1])))
    forms = [split.augmenter.both_forms(at, rows - split.firsts[at], epoch) for at, rows in shares]
    corpora, allowed = [corpus for corpus, _ in forms], np.concatenate([fits for _, fits in forms])
    counts = np.array([len(corpus) // 2 for corpus in corpora])
    # Each corpus holds its pairs plain, and then the same changed.
    before, lengths = np.cumsum(counts) - counts, lengths_of(corpora, split.layout, np.uint32)
    plain = np.arange(len(pairs)) + np.repeat(before, counts)
    changed = plain + np.repeat(counts, counts)

    def fits(budget: int) -> np.ndarray:
        return split.shapes.fits(lengths.source[changed], lengths.target[changed], budget)

    chosen = np.where(allowed & fits(planner.recipe.tokens), changed, plain)
    plan = _fitted(planner, lengths, plain, chosen, window, epoch)
    too_wide = (chosen == changed) & ~fits(split.settings.batching.max_tokens)
    if too_wide.any():
        warnings.warn(
            "Some augmented pairs fit plan_tokens and not max_tokens. They are served plain, so "
            "their ids differ from a larger device's. A larger max_tokens avoids that.",
            stacklevel=2,
        )
        served = np.arange(len(lengths.target))
        served[changed[too_wide]] = chosen[too_wide] = plain[too_wide]
        order = served[plan.order]
        labels = np.add.reduceat(lengths.labels[order].astype(np.int64), plan.bounds[:-1])
        plan = replace(plan, order=order, labels=labels)
    firsts, collator = (2 * before).tolist(), Collator(corpora, split.layout)
    return Part(window.updates.start, plan, collator, lengths, firsts, int((chosen == plain).sum()))


def _fitted(
    planner: Planner,
    lengths: Lengths,
    plain: np.ndarray,
    chosen: np.ndarray,
    window: Window,
    epoch: int,
) -> Plan:
    """While the window overflows, those of `chosen` that grew most are made plain."""
    count, widths = 1 + len(plain) // 200, np.maximum(lengths.source, lengths.target).astype(int)
    while (plan := planner.plan_window(lengths, chosen, window, epoch)) is None:
        if (chosen == plain).all():
            raise_overflow(epoch)
        most = np.lexsort((widths[plain] - widths[chosen], chosen == plain))[:count]
        chosen[most], count = plain[most], 2 * count
    return plan
