"""The Encoder: what seqdm needs of a tokenizer, whichever library runs it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.ragged import Ragged, bytes_and_offsets, from_offsets, stack
from seqdm.tokenizer.encoders.shortcuts import CheckedShortcuts, Shortcut

HIDDEN_START = "\uf8f0"
_TEXTS_AT_ONCE = 512


def hidden_name(token_id: int | str) -> str:
    """Return the only spelling under which a special token is encoded as its id."""
    return f"{HIDDEN_START}seqdm-7c41e9b05d3a-{token_id}\uf8f1"


class Encoder(ABC):
    """Runs one tokenizer. A literal `<eos>` in a text stays text, and never becomes the eos id."""

    # The library is given this many bytes at a time, since its lists of Python ints are large.
    bytes_at_once = 1 << 19

    def __init__(self, stored: str) -> None:
        """`stored` is the tokenizer as a Vocabulary holds it."""
        self._stored = stored
        self.checked_shortcuts = CheckedShortcuts()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stored,)

    # The tokens

    @property
    @abstractmethod
    def ids(self) -> dict[str, int]:
        """The id of every token."""

    @property
    @abstractmethod
    def specials(self) -> dict[str, int]:
        """The id of each special token."""

    @property
    @abstractmethod
    def added(self) -> dict[str, int]:
        """The id of each token that is matched whole, the special tokens among them."""

    @abstractmethod
    def with_specials(self, tokens: list[str]) -> str:
        """Return the stored form of this tokenizer with these special tokens after all others."""

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    @cached_property
    def size(self) -> int:
        return max(self.ids.values()) + 1

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self.specials.values())

    @cached_property
    def token_sizes(self) -> np.ndarray:
        """The length of each id's token: in characters, or in bytes if it is byte-level."""
        sizes = np.zeros(self.size, np.uint8)
        sizes[list(self.ids.values())] = np.minimum(list(map(len, self.ids)), 255)
        sizes[list(self.special_ids)] = 1
        return sizes

    @property
    def has_irregular_byte_pieces(self) -> bool:
        """Whether it falls back to bytes, and lacks some of their pieces or marks them special."""
        return False

    @property
    def whole_words(self) -> bool:
        """True if each token is a word."""
        return False

    @cached_property
    def single_characters(self) -> bool:
        """True if no token joins two characters or two bytes."""
        return all(len(token) == 1 for token in self.ids.keys() - self.specials.keys())

    @property
    def normalizes(self) -> bool:
        """True if it may change a text before splitting it, so that decoding gives another."""
        return True

    # Encoding and decoding

    @abstractmethod
    def encode_list(self, texts: list[str]) -> list[list[int]]:
        """Return the library's ids for each text, without any framing."""

    @abstractmethod
    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]:
        """Return the text of each row of ids."""

    def shortcuts(self) -> Iterator[Shortcut]:
        """Yield the shortcuts that suit this tokenizer, with the quickest first."""
        return iter(())

    def encode(self, texts: pa.Array) -> Ragged:
        """Return the ids of an array of large strings. Several threads may call this at once."""
        return self.checked_shortcuts.encode(texts, self.shortcuts, self.encode_with_library)

    def encode_with_library(self, texts: pa.Array) -> Ragged:
        """Return the same ids as `encode`, without any shortcut."""
        step = max(1, self.bytes_at_once * len(texts) // max(texts.nbytes, 1))
        pieces = (texts[start : start + step] for start in range(0, len(texts) or 1, step))
        return stack([Ragged.from_lists(self.encode_list(piece.to_pylist())) for piece in pieces])

    # Where tokens lie in a text

    @abstractmethod
    def token_starts(self, texts: list[str]) -> list[list[int]]:
        """Return, for each text, the index of the first character of each of its tokens."""

    def token_starts_in_bulk(self, texts: list[str]) -> Iterator[list[int]]:
        """Yield what `token_starts` gives for each text, more quickly and in less memory."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some_texts = texts[start : start + _TEXTS_AT_ONCE]
            if not self.keeps_bytes:
                yield from self.token_starts(some_texts)
                continue
            array = pa.array(some_texts, pa.large_string())
            starts = self.byte_starts(array, self.encode(array))
            rows = np.split(starts.values, starts.offsets[1:-1])
            yield from map(_character_indices, some_texts, rows)

    @property
    def keeps_bytes(self) -> bool:
        """True if its tokens are stretches of a text's bytes, and it adds no space of its own."""
        return False

    def spelling(self, token: str) -> bytes:
        """Return the text that an ordinary token usually stands for."""
        return token.replace("▁", " ").encode()

    def byte_starts(self, texts: pa.Array, ids: Ragged) -> Ragged:
        """Return, for each text with these ids, the offset of each token's first byte.

        Where the tokens spell the text exactly, their lengths give that. Else the library is asked.
        """
        data, token_offsets = bytes_and_offsets(self._spellings.take(ids.values))
        row_offsets = token_offsets[ids.offsets]
        starts = Ragged(token_offsets[:-1] - np.repeat(row_offsets[:-1], ids.lengths), ids.lengths)
        spelled = from_offsets(pa.large_binary(), data, row_offsets)
        misspelled = np.flatnonzero(pc.not_equal(spelled, texts.cast(pa.large_binary())))
        if not len(misspelled):
            return starts
        asked = texts.take(misspelled).to_pylist()
        from_library = list(map(_byte_offsets, asked, self.token_starts(asked)))
        return starts.with_rows(misspelled, Ragged.from_lists(from_library, np.int64))

    @cached_property
    def starts_inside_character(self) -> np.ndarray:
        """True for each id whose token begins with a later byte of a character."""
        later_byte = r"^([\x80-\xBF]|<0x[89AB][0-9A-F]>$)"  # byte-level, or by byte fallback
        return pc.match_substring_regex(self._spellings, later_byte).to_numpy(zero_copy_only=False)

    @cached_property
    def _spellings(self) -> pa.Array:
        by_id = {token_id: self.spelling(token) for token, token_id in self.ids.items()}
        by_id |= {token_id: token.encode() for token, token_id in self.added.items()}
        by_id |= {token_id: hidden_name(token_id).encode() for token_id in self.special_ids}
        spellings = [by_id.get(token_id, b"") for token_id in range(self.size)]
        return pa.array(spellings, pa.large_binary())

    # Special tokens that are spelled out in a text

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        """A pattern that matches any special token."""
        longest_first = sorted(self.specials, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def with_control_tokens(self, text: str) -> str:
        """Respell the special tokens in a text, so that they are encoded as their ids."""
        return self.special_pattern.sub(lambda match: hidden_name(self.specials[match[0]]), text)

    def rows_with_specials(self, texts: pa.Array) -> np.ndarray:
        """Return the indices of the texts in which a special token is spelled out."""
        return np.flatnonzero(pc.match_substring_regex(texts, self._arrow_pattern))

    @cached_property
    def _arrow_pattern(self) -> str:
        """`special_pattern` for Arrow's RE2, with only the ASCII punctuation escaped."""
        return "|".join(re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", token) for token in self.specials)


def _byte_offsets(text: str, indices: list[int]) -> list[int]:
    """Convert indices of characters into offsets in the text's UTF-8."""
    data = np.frombuffer(f"{text} ".encode(), np.uint8)
    starts_character = data & 0xC0 != 0x80
    return np.flatnonzero(starts_character)[indices].tolist()


def _character_indices(text: str, offsets: np.ndarray) -> list[int]:
    """Convert offsets in the text's UTF-8 into the indices of the characters that hold them."""
    data = np.frombuffer(f"{text} ".encode(), np.uint8)
    starts_character = data & 0xC0 != 0x80
    return (starts_character.cumsum()[offsets] - 1).tolist()
