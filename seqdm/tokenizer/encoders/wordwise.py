"""Encode each distinct word once, and put the rows together from the words' ids.

That is exact only for a tokenizer in which nothing crosses a space, and even then not for every
word. A row with a doubtful word is left to the library.
"""

import re
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.ragged import Ragged, bytes_and_offsets, from_offsets
from seqdm.tokenizer.encoders.encoder import HIDDEN_START, Encoder
from seqdm.tokenizer.encoders.shortcuts import MARKS_PATTERN, normalizer_steps, pre_tokenizer_steps

_LONGEST_WORD = 64  # in characters. Longer ones seldom come again
_MAX_CACHED_WORDS = 200_000
_WORDS_PER_TEXT = 32
# A word that is not the first of its row is encoded after this one.
_ANCHOR = "a"
# These normalizers look at no more than one character with its marks, or trim the text's ends.
_LOCAL_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Strip"),
    *("Nmt", "Precompiled", "BertNormalizer"),
}
_LOCAL_REPLACEMENTS = [{"Regex": " {2,}"}, {"String": "``"}, {"String": "''"}]


class Wordwise:
    """The shortcut that keeps a cache of words. A word includes the space before it."""

    name = "Encoding by words"

    def __init__(
        self, config: dict[str, Any], encoder: Encoder, normalize: Callable[[str], str]
    ) -> None:
        """`config` is a tokenizer.json that it `suits`, and `encoder` runs that."""
        self._library, self._normalize = encoder.encode_with_library, normalize
        self._plain_added_ids = sorted(set(encoder.added.values()) - encoder.special_ids)
        self._starts_word = None if self._plain_added_ids else _word_start_flags(config, encoder)
        self._anchor_tokens = len(encoder.encode_list([_ANCHOR])[0])
        self._lock = threading.Lock()
        # The cache, as three columns.
        self._words = pa.array([], pa.large_string())
        self._ids = pa.array([], pa.large_binary())  # as uint32, or null for a doubtful word
        self._counts = np.zeros(0, np.int64)  # in how many calls the word was met

    @staticmethod
    def suits(config: dict[str, Any]) -> bool:
        """Return True if every step is known to treat each word between single spaces by itself."""
        steps = pre_tokenizer_steps(config)
        return (
            bool(steps)
            and _splits_at_spaces(steps[0])
            and all(map(_is_local, normalizer_steps(config)))
            and not config["model"].get("dropout")
            and not (config["truncation"] or config["padding"])
            and not any(re.search(r"\s", token["content"]) for token in config["added_tokens"])
        )

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        words, first_words = _split_before_spaces(texts)
        coded = words.dictionary_encode()
        with self._lock:
            ids_of_distinct = self._look_up(coded.dictionary)
        ids_of_words = ids_of_distinct.take(coded.indices)
        data, offsets = bytes_and_offsets(ids_of_words)
        lengths = np.diff(offsets[first_words]) // 4
        # A row that starts with a space has no word before it to stand for the anchor.
        left_out = _mask(pc.starts_with(texts, " "))
        doubtful_words = np.flatnonzero(_mask(ids_of_words.is_null()))
        left_out[np.searchsorted(first_words, doubtful_words, "right") - 1] = True
        return Ragged(data.view(np.uint32), lengths), np.flatnonzero(left_out)

    def _look_up(self, words: pa.Array) -> pa.Array:
        """Return the cached ids of these distinct words, first adding the words that are new."""
        if len(self._words) > _MAX_CACHED_WORDS:
            kept = np.argsort(-self._counts, kind="stable")[: _MAX_CACHED_WORDS // 2]
            self._words, self._ids = self._words.take(kept), self._ids.take(kept)
            self._counts = self._counts[kept]
        cached = len(self._words)
        coded = pa.concat_arrays([self._words, words]).dictionary_encode()
        indices = coded.indices[cached:]
        counts = np.bincount(indices, minlength=len(coded.dictionary))
        counts[:cached] += self._counts
        ids = pa.concat_arrays([self._ids, self._encode_words(coded.dictionary[cached:])])
        self._words, self._ids, self._counts = coded.dictionary, ids, counts
        return ids.take(indices)

    def _encode_words(self, words: pa.Array) -> pa.Array:
        """Return each word's ids as bytes, or null if they might depend on its neighbours."""
        usable, is_inner = self._are_usable(words), _mask(pc.starts_with(words, " "))
        encoded = Ragged(np.zeros(0, np.uint32), np.zeros(len(words), np.int64))
        for wanted, encode in ((is_inner, self._encode_inner_words), (~is_inner, self._library)):
            if len(rows := np.flatnonzero(usable & wanted)):
                encoded = encoded.with_rows(rows, encode(words.take(rows)))
        # An added token ends a stretch of text, so the word after it may count as a first one.
        usable &= encoded.count_of(self._plain_added_ids) == 0
        ids = from_offsets(pa.large_binary(), encoded.values, 4 * encoded.offsets)
        return ids.take(pa.array(np.arange(len(words)), mask=~usable))

    def _are_usable(self, words: pa.Array) -> np.ndarray:
        """Flag each short word that has no special token and, once normalized, no final space."""
        usable = pc.utf8_length(words).to_numpy() <= _LONGEST_WORD
        usable &= ~_mask(pc.match_substring(words, HIDDEN_START))
        ends_in_ascii = _mask(pc.match_substring_regex(words, "[!-~]$"))
        unclear = np.flatnonzero(usable & ~ends_in_ascii)
        ends = (self._normalize(word + _ANCHOR)[-2:-1] for word in words.take(unclear).to_pylist())
        usable[unclear] = [bool(end.strip().strip("▁")) for end in ends]
        return usable

    def _encode_inner_words(self, words: pa.Array) -> Ragged:
        """Encode words that follow another. Joining many into one text halves the time."""
        if self._starts_word is None:
            return self._after_anchor(words)
        data, offsets = bytes_and_offsets(words)
        first_words = np.append(np.arange(0, len(words), _WORDS_PER_TEXT), len(words))
        texts = from_offsets(pa.large_string(), data, offsets[first_words])
        ids, tokens_per_text = self._after_anchor(texts)

        starts = np.flatnonzero(self._starts_word[ids])
        starts_per_text = np.diff(np.searchsorted(starts, tokens_per_text.cumsum()), prepend=0)
        words_per_text = np.diff(first_words)
        # A word with another kind of space inside it has several starts, which spoils its text.
        is_clean = starts_per_text == words_per_text
        in_clean_text = np.repeat(is_clean, words_per_text)
        tokens_per_start = np.diff(starts, append=len(ids))
        lengths = np.zeros(len(words), np.int64)
        lengths[in_clean_text] = tokens_per_start[np.repeat(is_clean, starts_per_text)]
        encoded = Ragged(ids[np.repeat(is_clean, tokens_per_text)], lengths)

        spoiled = np.flatnonzero(~in_clean_text)
        return encoded.with_rows(spoiled, self._after_anchor(words.take(spoiled)))

    def _after_anchor(self, texts: pa.Array) -> Ragged:
        anchored = pc.binary_replace_slice(texts, 0, 0, _ANCHOR)
        return self._library(anchored).without_first(self._anchor_tokens)


def _split_before_spaces(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the words of all texts, and the offsets at which each text starts among them."""
    data, offsets = bytes_and_offsets(texts)
    starts = np.append(data == ord(" "), True)
    starts[offsets] = True
    bounds = np.flatnonzero(starts)
    return from_offsets(pa.large_string(), data, bounds), np.searchsorted(bounds, offsets)


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _splits_at_spaces(step: dict[str, Any]) -> bool:
    match step:
        case {"type": "WhitespaceSplit" | "Whitespace" | "BertPreTokenizer"}:
            return True
        case {"type": "Metaspace", "split": True, "replacement": "▁"}:
            return True
        case {"type": "ByteLevel", "use_regex": True}:
            return True
        case {"type": "Split", "behavior": "Removed", "invert": False}:
            return step["pattern"] == {"String": " "}
        case {"type": "Split", "behavior": "Isolated", "invert": False}:
            return step["pattern"] == {"Regex": MARKS_PATTERN}
    return False


def _is_local(normalizer: dict[str, Any]) -> bool:
    if normalizer["type"] == "Replace":
        return normalizer["pattern"] in _LOCAL_REPLACEMENTS
    return normalizer["type"] in _LOCAL_NORMALIZERS


def _word_start_flags(config: dict[str, Any], encoder: Encoder) -> np.ndarray | None:
    """Flag each id that only a word's first token can have. Return None if ids do not show that."""
    # A further pre-tokenizer might leave a word no token at all.
    one_token_per_word = encoder.whole_words and config["pre_tokenizer"]["type"] != "Sequence"
    flags = np.full(encoder.size, one_token_per_word)
    if (mark := _space_mark(config)) and mark in encoder.ids:
        marked = [token_id for token, token_id in encoder.ids.items() if token.startswith(mark)]
        flags[marked] = True
    return flags if flags.any() else None


def _space_mark(config: dict[str, Any]) -> str | None:
    """Return what a space becomes at the start of the next word's first token."""
    match pre_tokenizer_steps(config):
        case [{"type": "Metaspace"}]:
            return "▁"
        case [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "prepend_scheme": "always"} as metaspace,
        ]:
            return metaspace["replacement"]
        case [{"type": "ByteLevel"}] | [{"behavior": "Isolated"}, {"type": "ByteLevel"}]:
            return "Ġ"
    return None
