"""Drop the pairs that have a side over its limit, even after any truncation."""

import numpy as np

from seqdm.encode.compiling import max_text_tokens
from seqdm.filters.rule import Rule
from seqdm.options.spec import side_of


class TooLong(Rule):
    reason = "too_long"
    remedy = (
        "Raise Filters(max_length={max_length}) or any max_target_length, which count a prompt "
        "too. With truncate=True, only a pair is dropped of which nothing could stay, or a "
        "conversation whose last exchange is too long."
    )

    def drops(self, at: int, block: slice) -> np.ndarray:
        corpus = self.corpora[at]
        max_tokens = max_text_tokens(corpus.frame, self.filters)
        keys = [*corpus.sides, *corpus.spec.rejected_column]
        return np.any([corpus.tokens(key, block) > max_tokens[side_of(key)] for key in keys], 0)
