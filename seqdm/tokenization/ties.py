"""Find the words that a SentencePiece unigram model may split by what stands before them.

The library sums a whole row's scores in float32. Between two splits that are all but equally good,
such as `P PP` and `PP P`, the rounding of that sum decides.
"""

import re
from typing import Any

import numpy as np

# So many tokens keep the sum below 4,096, where one addition is off by at most 1.2e-4. Two splits
# of the longest word then drift apart by less than the margin.
MOST_TOKENS = 128
_MARGIN = 0.02
_WORDS_AT_ONCE = 16  # one search costs as much as several more words in it


class Ties:
    def __init__(self, library: Any, pieces: list[str]) -> None:
        self._library = library
        # One unknown token stands for a whole run of characters, each with a score of its own.
        known = "".join(piece for piece in pieces if len(piece) == 1)
        self._unknown_run = re.compile(f"[^ {re.escape(known)}]{{2}}")
        self._scores = library.get_score(list(range(len(library))))
        try:
            library.nbest_encode("a", nbest_size=2)
            self._possible = True
        except RuntimeError:  # a BPE model, which sums nothing
            self._possible = False

    def among(self, words: list[str]) -> np.ndarray:
        """Their places."""
        starts = range(0, len(words) * self._possible, _WORDS_AT_ONCE)
        found = (self._search(words[at : at + _WORDS_AT_ONCE], at) for at in starts)
        return np.array([at for places in found for at in places], np.int64)

    def _search(self, words: list[str], first: int) -> list[int]:
        text = " ".join(word.removeprefix(" ") for word in words)
        splits = self._library.nbest_encode(text, nbest_size=2)
        best, *second = (sum(map(self._scores.__getitem__, split)) for split in splits)
        bounded = len(splits[0]) <= MOST_TOKENS and not self._unknown_run.search(text)
        if bounded and not (second and best - second[0] < _MARGIN):
            return []
        if not (half := len(words) // 2):
            return [first]
        return self._search(words[:half], first) + self._search(words[half:], first + half)
