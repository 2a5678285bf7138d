"""Drop the pairs that have a side over its limit, even after any truncation."""

import numpy as np

from seqdm.filters.rule import Rule
from seqdm.prepared.compiling import room_of


class TooLong(Rule):
    reason = "too_long"
    remedy = (
        "Raise Filters(max_length={max_length}) or any max_target_length, which count a prompt "
        "too. With truncate=True, only a pair is dropped of which nothing could stay."
    )

    def drops(self, at: int, block: slice) -> np.ndarray:
        corpus = self.corpora[at]
        room = room_of(corpus.frame, self.filters)
        return np.any([corpus.tokens(side, block) > room[side] for side in corpus.sides], 0)
