"""Encode each distinct word once, and gather the rows from the words.

That is exact only for a tokenizer in which nothing crosses a space, which its encoder must vouch
for, and even then not for every word. A row with a doubtful word is left to the library.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, compress, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.tokenization.ragged import Encoded, bytes_and_offsets

LONGEST_WORD = 64  # in characters. Longer ones seldom come again
_MOST_WORDS = 500_000
_WORDS_AT_ONCE = 4096
# A word that is not the first of its row is encoded after this one.
_ANCHOR = "a"


@dataclass
class Wordwise:
    encode_list: Callable[[list[str]], list[list[int]]]
    normalize: Callable[[str], str]
    # From words and their ids, whether each has these ids in any row of at most `most_tokens`.
    trusts: Callable[[list[str], list[list[int]]], list[bool]]
    most_tokens: int | None = None
    name: str = "Encoding by words"
    # Each word, with the space before it: its ids' bytes, or None if it is doubtful.
    _known: dict[str, bytes | None] = field(default_factory=dict)

    def encode(self, texts: pa.Array) -> tuple[Encoded, np.ndarray]:
        words, firsts = _split_before_spaces(texts)
        coded = words.dictionary_encode()
        each = self._look_up(coded.dictionary.to_pylist()).take(coded.indices)
        data, offsets = bytes_and_offsets(each)
        lengths = np.diff(offsets[firsts]) // 4
        left = lengths > (self.most_tokens or np.inf)
        # A row that starts with a space has no word before it to stand for the anchor.
        left |= pc.starts_with(texts, " ").to_numpy(zero_copy_only=False)
        if each.null_count:
            doubtful = np.flatnonzero(each.is_null().to_numpy(zero_copy_only=False))
            left[np.searchsorted(firsts, doubtful, "right") - 1] = True
        return (data.view(np.uint32), lengths), np.flatnonzero(left)

    def _look_up(self, words: list[str]) -> pa.Array:
        if len(self._known) > _MOST_WORDS:
            self._known.clear()
        new = [word for word in words if word not in self._known and len(word) <= LONGEST_WORD]
        for start in range(0, len(new), _WORDS_AT_ONCE):
            self._learn(new[start : start + _WORDS_AT_ONCE])
        return pa.array(list(map(self._known.get, words)), pa.large_binary())

    def _learn(self, words: list[str]) -> None:
        self._known.update(zip(words, repeat(None)))
        words = list(filter(self._ends_firmly, words))
        anchor, *rows = self.encode_list(
            [_ANCHOR, *(_ANCHOR + word if word[0] == " " else word for word in words)]
        )
        rows = [
            row[len(anchor) :] if word[0] == " " else row
            for word, row in zip(words, rows, strict=True)
        ]
        flat, sizes = np.fromiter(chain.from_iterable(rows), np.uint32), list(map(len, rows))
        buffers = [None, pa.py_buffer(4 * np.cumsum([0, *sizes])), pa.py_buffer(flat)]
        packed = pa.Array.from_buffers(pa.large_binary(), len(rows), buffers).to_pylist()
        self._known.update(compress(zip(words, packed, strict=True), self.trusts(words, rows)))

    def _ends_firmly(self, word: str) -> bool:
        """Whether no space is left at its end once it is normalized, to run into the next one."""
        if word[-1].isascii() and word[-1].isalnum():
            return True
        return bool(self.normalize(word + _ANCHOR)[-2:-1].strip().strip("▁"))


def _split_before_spaces(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The words over the same bytes, and each row's first word, and then their number."""
    data, offsets = bytes_and_offsets(texts)
    starts = np.append(data == ord(" "), True)
    starts[offsets] = True
    bounds = np.flatnonzero(starts)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    words = pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)
    return words, np.searchsorted(bounds, offsets)
