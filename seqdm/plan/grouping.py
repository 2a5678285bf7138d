"""Group an epoch's batches into updates."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Groups = list[list[int]]  # each update's batch numbers, in the order served


@dataclass(frozen=True)
class Sizes:
    """Each batch's pairs and columns."""

    rows: np.ndarray
    source: np.ndarray
    target: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def by_length(self) -> np.ndarray:
        return np.argsort(self.source + self.target, kind="stable")

    def heaviest(self, count: int) -> list[int]:
        """The `count` batches that need most memory for activations, attention or logits."""
        row_costs = (self.source + self.target, self.source**2 + self.target**2, self.target)
        ranked = [np.argsort(-self.rows * cost, kind="stable")[:count] for cost in row_costs]
        return list(dict.fromkeys(np.stack(ranked, axis=1).ravel().tolist()))


# From the sizes, the number of updates, the batches of each, a generator and `heaviest_first`.
Grouping = Callable[[Sizes, int, int, np.random.RandomState, bool], Groups]


def in_turn(batches: np.ndarray, updates: int) -> Groups:
    starts = [len(batches) * at // updates for at in range(updates + 1)]
    return [batches[start:stop].tolist() for start, stop in pairwise(starts)]


def by_strata(
    sizes: Sizes, updates: int, slots: int, random: np.random.RandomState, heaviest_first: bool
) -> Groups:
    """Cut the batches into strata by length, and give each update one of each."""
    # Only an epoch with fewer pairs than batch slots has any left over.
    spare = random.choice(len(sizes), len(sizes) % updates, replace=False)
    ranked = sizes.by_length()
    strata = ranked[~np.isin(ranked, spare)].reshape(-1, updates)
    groups: Groups = np.stack([random.permutation(stratum) for stratum in strata], axis=1).tolist()
    for update, batch in zip(random.permutation(updates), spare.tolist(), strict=False):
        groups[update].append(batch)
    if heaviest_first:
        # Whole updates move, so each stays a fair sample.
        for batch in reversed(sizes.heaviest(1)):
            group = groups.pop(next(at for at, group in enumerate(groups) if batch in group))
            groups.insert(0, [batch, *(other for other in group if other != batch)])
    return groups
