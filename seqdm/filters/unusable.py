"""Drop the rows that hold no pair, as preparing has flagged them."""

import numpy as np

from seqdm.encode.store import EMPTY, MALFORMED
from seqdm.filters.rule import Rule


class Malformed(Rule):
    reason, remedy = "malformed", "Check the delimiter."

    def drops(self, at: int, block: slice) -> np.ndarray:
        return self.corpora[at].store["flags"][block] == MALFORMED


class Empty(Rule):
    reason, remedy = "empty", "Check the files and the column names."

    def drops(self, at: int, block: slice) -> np.ndarray:
        return self.corpora[at].store["flags"][block] == EMPTY
