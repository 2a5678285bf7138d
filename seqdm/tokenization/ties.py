"""Find the words that a SentencePiece unigram model may split by what stands before them.

The library sums a whole row's scores in float32. Between two splits that are all but equally good,
such as `P PP` and `PP P`, the rounding of that sum decides.
"""

from typing import Any

# So many tokens keep the sum below 4,096, where one addition is off by at most 1.2e-4. Two splits
# of the longest word then drift apart by less than the margin.
MOST_TOKENS = 128
_MARGIN = 0.02
_WORDS_AT_ONCE = 16  # one search costs as much as several more words in it


class Ties:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._scores = library.get_score(list(range(len(library))))
        try:
            library.nbest_encode("a", nbest_size=2)
            self._possible = True
        except RuntimeError:  # a BPE model, which sums nothing
            self._possible = False

    def among(self, words: list[str]) -> set[str]:
        starts = range(0, len(words) * self._possible, _WORDS_AT_ONCE)
        return {word for at in starts for word in self._search(words[at : at + _WORDS_AT_ONCE])}

    def _search(self, words: list[str]) -> list[str]:
        text = " ".join(word.removeprefix(" ") for word in words)
        splits = self._library.nbest_encode(text, nbest_size=2)
        best, *second = (sum(map(self._scores.__getitem__, split)) for split in splits)
        # One unknown token may stand for any number of characters, each with a score.
        bounded = len(splits[0]) <= MOST_TOKENS and self._library.unk_id() not in splits[0]
        if bounded and not (second and best - second[0] < _MARGIN):
            return []
        half = len(words) // 2
        return self._search(words[:half]) + self._search(words[half:]) if half else words
