"""Encode each distinct word once, and gather the rows from the words.

That is exact only for a tokenizer in which nothing crosses a space, which its encoder must vouch
for, and even then not for every word. A row with a doubtful word is left to the library.
"""

import threading
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.ragged import Ragged, bytes_and_offsets, from_offsets
from seqdm.tokenizer.encoders.encoder import HIDDEN_START

_LONGEST_WORD = 64  # in characters. Longer ones seldom come again
_MOST_WORDS = 200_000
_WORDS_A_TEXT = 32
# A word that is not the first of its row is encoded after this one.
_ANCHOR = "a"


class Wordwise:
    name = "Encoding by words"

    def __init__(
        self,
        encode: Callable[[pa.Array], Ragged],
        normalize: Callable[[str], str],
        added_ids: list[int],
        starts_word: np.ndarray | None,
    ) -> None:
        """`added_ids` are the tokens that are matched whole and are not special.

        `starts_word` has an entry for each id, True for the first token of any word after a space.
        """
        self._encode, self._normalize, self._added_ids = encode, normalize, added_ids
        self._starts_word = starts_word
        self._anchor = len(encode(pa.array([_ANCHOR], pa.large_string()))[0])
        # The words met, each with the space before it; their ids' bytes, or null; and in how
        # many calls each was met.
        self._words, self._ids = pa.array([], pa.large_string()), pa.array([], pa.large_binary())
        self._counts, self._lock = np.zeros(0, np.int64), threading.Lock()

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        words, firsts = _split_before_spaces(texts)
        coded = words.dictionary_encode()
        with self._lock:
            distinct = self._look_up(coded.dictionary)
        each = distinct.take(coded.indices)
        data, offsets = bytes_and_offsets(each)
        lengths = np.diff(offsets[firsts]) // 4
        # A row that starts with a space has no word before it to stand for the anchor.
        left = _mask(pc.starts_with(texts, " "))
        left[np.searchsorted(firsts, np.flatnonzero(_mask(each.is_null())), "right") - 1] = True
        return Ragged(data.view(np.uint32), lengths), np.flatnonzero(left)

    def _look_up(self, words: pa.Array) -> pa.Array:
        if len(self._words) > _MOST_WORDS:
            kept = np.argsort(-self._counts, kind="stable")[: _MOST_WORDS // 2]
            self._words, self._ids = self._words.take(kept), self._ids.take(kept)
            self._counts = self._counts[kept]
        known = len(self._words)
        coded = pa.concat_arrays([self._words, words]).dictionary_encode()
        numbers = coded.indices[known:]
        counts = np.bincount(numbers, minlength=len(coded.dictionary))
        counts[:known] += self._counts
        ids = pa.concat_arrays([self._ids, self._learn(coded.dictionary[known:])])
        self._words, self._ids, self._counts = coded.dictionary, ids, counts
        return ids.take(numbers)

    def _learn(self, words: pa.Array) -> pa.Array:
        usable, spaced = self._usable(words), _mask(pc.starts_with(words, " "))
        encoded = Ragged(np.zeros(0, np.uint32), np.zeros(len(words), np.int64))
        for wanted, encode in ((spaced, self._encode_later), (~spaced, self._encode)):
            if len(rows := np.flatnonzero(usable & wanted)):
                encoded = encoded.with_rows(rows, encode(words.take(rows)))
        # An added token ends a stretch of text, so the word after it may count as a first one.
        usable &= encoded.count_of(self._added_ids) == 0
        ids = from_offsets(pa.large_binary(), encoded.values, 4 * encoded.offsets)
        return ids.take(pa.array(np.arange(len(words)), mask=~usable))

    def _usable(self, words: pa.Array) -> np.ndarray:
        """True for a short word that has no control token and, normalized, no final space."""
        usable = pc.utf8_length(words).to_numpy() <= _LONGEST_WORD
        usable &= ~_mask(pc.match_substring(words, HIDDEN_START))
        unclear = np.flatnonzero(usable & ~_mask(pc.match_substring_regex(words, "[!-~]$")))
        ends = (self._normalize(word + _ANCHOR)[-2:-1] for word in words.take(unclear).to_pylist())
        usable[unclear] = [bool(end.strip().strip("▁")) for end in ends]
        return usable

    def _encode_later(self, words: pa.Array) -> Ragged:
        """Encode words that follow another. Many in one text take half the time."""
        if self._starts_word is None:
            return self._after_anchor(words)
        data, offsets = bytes_and_offsets(words)
        firsts = np.append(np.arange(0, len(words), _WORDS_A_TEXT), len(words))
        ids, sizes = self._after_anchor(from_offsets(pa.large_string(), data, offsets[firsts]))
        starts, ends = np.flatnonzero(self._starts_word[ids]), sizes.cumsum()
        found, counts = np.diff(np.searchsorted(starts, ends), prepend=0), np.diff(firsts)
        # A word with some other space inside it has several starts, and spoils its text.
        parted, lengths = np.repeat(found == counts, counts), np.zeros(len(words), np.int64)
        lengths[parted] = np.diff(starts, append=len(ids))[np.repeat(found == counts, found)]
        rest = np.flatnonzero(~parted)
        encoded = Ragged(ids[np.repeat(found == counts, sizes)], lengths)
        return encoded.with_rows(rest, self._after_anchor(words.take(rest)))

    def _after_anchor(self, texts: pa.Array) -> Ragged:
        anchored = pc.binary_replace_slice(texts, 0, 0, _ANCHOR)
        return self._encode(anchored).without_first(self._anchor)


def _split_before_spaces(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The words of all texts, and the offsets at which each text's words start among them."""
    data, offsets = bytes_and_offsets(texts)
    starts = np.append(data == ord(" "), True)
    starts[offsets] = True
    bounds = np.flatnonzero(starts)
    return from_offsets(pa.large_string(), data, bounds), np.searchsorted(bounds, offsets)


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
