"""How many of a pair's tokens truncation leaves, on each side and in a row that joins both."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class RowLimit(NamedTuple):
    """The most stored tokens of a source and a target together."""

    max_tokens: int
    # The source's part where both sides are long: its prompt, and half of what is left for text.
    source_share: int | np.ndarray


class Truncation(NamedTuple):
    """The limits of a corpus's columns of ids."""

    max_tokens: dict[str, int]  # by the key of each column that is truncated
    row_limit: RowLimit | None = None

    def lengths_left(self, key: str, lengths_of: Callable[[str], np.ndarray]) -> np.ndarray:
        """Return how many tokens stay in a column. `lengths_of` gives any column's whole lengths.

        In a row that is too long, the longer text gives way first. A source has one length for
        its target and a rejected one, so the longer of those counts.
        """
        if key not in self.max_tokens:
            return lengths_of(key)
        if self.row_limit is None:
            return np.minimum(lengths_of(key), self.max_tokens[key])
        lengths = {name: np.minimum(lengths_of(name), n) for name, n in self.max_tokens.items()}
        source, row = lengths.pop("source"), self.row_limit
        beside_target = row.max_tokens - np.max(list(lengths.values()), axis=0)
        source = np.minimum(source, np.maximum(beside_target, row.source_share))
        return source if key == "source" else np.minimum(lengths[key], row.max_tokens - source)
