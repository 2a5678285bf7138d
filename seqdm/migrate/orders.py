"""The rules by which older releases ordered pairs. A run keeps those it began with."""

import numpy as np

from seqdm.plan.planner import PlanRules
from seqdm.plan.sampler import BatchSizes, Groups, group_in_order
from seqdm.plan.windows import CorpusSize, SampleSpec


def rules_of_version(version: int, latest: PlanRules) -> PlanRules:
    """Return the rules of a saved run's plan version. `latest` are those of a fresh run."""
    if version >= latest.version:
        return latest
    rules = latest._replace(
        version=version,
        count_windows=_count_windows_by_pairs,
        draw_samples=_draw_samples_by_pairs,
        heaviest_of_all_windows=False,
    )
    return rules._replace(group=_group_by_cost) if version == 1 else rules


def plan_note(rules: PlanRules) -> str:
    """Return the log line for a run that goes on under these rules, or "" if it needs none."""
    if rules.version == 1:
        return "The run keeps plan version 1, whose updates are not fair samples"
    return ""


def _count_windows_by_pairs(pairs: int, tokens: float, in_order: bool) -> int:
    """Plan version 2 sized a window in pairs, whatever their length."""
    return 1 if in_order else -(-pairs // 131_072)


def _draw_samples_by_pairs(sizes: list[CorpusSize], scheduled: bool) -> list[SampleSpec]:
    """Plan version 2 measured augmentation's growth on up to 10,000 pairs of each corpus."""
    return [
        SampleSpec({number: np.arange(0, size.kept, -(-size.kept // 10_000))}, size.quota)
        for number, size in enumerate(sizes)
    ]


def _group_by_cost(
    sizes: BatchSizes, updates: int, slots: int, random: np.random.RandomState, heaviest_first: bool
) -> Groups:
    """Plan version 1 gave an update batches of one cost, which sorts by corpus or by length."""
    if len(sizes) == updates * slots:
        noise = 1 + 0.02 * (2 * random.random_sample(len(sizes)) - 1)
        ranked = np.argsort(sizes.rows * (sizes.source + sizes.target) * noise, kind="stable")
        batches = ranked.reshape(updates, -1)[random.permutation(updates)].ravel()
    else:
        batches = random.permutation(len(sizes))
    if heaviest_first:
        first = sizes.heaviest(slots)
        batches = np.concatenate([first, batches[~np.isin(batches, first)]])
    return group_in_order(batches, updates)
