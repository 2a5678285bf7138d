"""Drop the training pairs that are also in val or test."""

import numpy as np

from seqdm.filters.rule import Rule


class Overlapping(Rule):
    reason, option = "overlap", "drop_overlap"
    remedy = "Check that val and test differ from train."

    def drops(self, at: int, block: slice) -> np.ndarray:
        return self.candidates.scored_pairs.contains(self.corpora[at].store, block)
