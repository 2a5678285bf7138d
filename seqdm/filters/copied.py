"""Drop the pairs whose target equals their source."""

import numpy as np

from seqdm.filters.rule import Rule
from seqdm.prepared.pair_hashes import is_copy


class Copied(Rule):
    reason, option = "copy", "drop_copies"
    remedy = "Check that source and target are not the same text."

    def drops(self, at: int, block: slice) -> np.ndarray:
        return is_copy(self.corpora[at].store, block)
