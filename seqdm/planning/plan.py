"""One epoch's batches and updates, before any rank is thought of."""

from dataclasses import dataclass

import numpy as np

from seqdm.planning.shapes import Shapes


@dataclass(frozen=True, kw_only=True)
class Plan:
    shapes: Shapes
    budget: int
    order: np.ndarray  # pair numbers; batch b is order[bounds[b] : bounds[b + 1]]
    bounds: np.ndarray
    source: np.ndarray  # each batch's columns
    target: np.ndarray
    labels: np.ndarray  # each batch's count
    schedule: np.ndarray  # batch numbers in the order served, shared evenly among the updates
    updates: int

    def batches_of(self, update: int) -> list[int]:
        start, stop = (len(self.schedule) * at // self.updates for at in (update, update + 1))
        return self.schedule[start:stop].tolist()
