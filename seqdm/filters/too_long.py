"""Drop the pairs that have a side over its limit, even after any truncation."""

import numpy as np

from seqdm.corpus.split_corpus import side_of
from seqdm.filters.rule import Rule
from seqdm.prepared.compiling import room_of


class TooLong(Rule):
    reason = "too_long"
    remedy = (
        "Raise Filters(max_length={max_length}) or any max_target_length, which count a prompt "
        "too. With truncate=True, only a pair is dropped of which nothing could stay, or a "
        "conversation whose last exchange is too long."
    )

    def drops(self, at: int, block: slice) -> np.ndarray:
        corpus = self.corpora[at]
        room = room_of(corpus.frame, self.filters)
        keys = [*corpus.sides, *corpus.options.rejected_column]
        return np.any([corpus.tokens(key, block) > room[side_of(key)] for key in keys], 0)
