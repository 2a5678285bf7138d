"""One epoch's batches and updates, before any rank is thought of."""

from dataclasses import dataclass

import numpy as np

from seqdm.planning.shapes import Shapes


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
