"""What seqdm asks of a tokenizer, whichever library runs it."""

import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.errors import log
from seqdm.ragged import Ragged, bytes_and_offsets, from_offsets, stack

HIDDEN_START = "\uf8f0"
# Of each array that a shortcut encodes, so many bytes are compared with the library.
_CHECKED_BYTES = 2_000
# Below this, setting a shortcut up costs more than it saves.
_SHORTCUTS_FROM_BYTES = 100_000


class Shortcut(Protocol):
    """A quicker way to the ids of the tokenizer's own library."""

    name: str

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        """The ids, and the rows that are left to the library."""


class Encoder(ABC):
    """Encodes text as text: a literal `<eos>` in it never becomes the control id."""

    # The library is given so many bytes at a time, since its lists of Python ints are large.
    bytes_at_once = 1 << 19

    def __init__(self, stored: str) -> None:
        """`stored` is the tokenizer as a Vocabulary holds it."""
        self._stored, self._bytes_seen = stored, 0
        self._untried: Iterator[Shortcut] | None = None  # None until there is enough text
        self._shortcut: Shortcut | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stored,)

    @property
    def whole_words(self) -> bool:
        """Whether a token is a word."""
        return False

    @property
    def normalizes(self) -> bool:
        """Whether it may change a text before splitting it, so that decoding gives another."""
        return True

    @cached_property
    def single_characters(self) -> bool:
        """Whether no token joins two characters or two bytes."""
        return all(len(token) == 1 for token in self.ids.keys() - self.specials.keys())

    @property
    @abstractmethod
    def ids(self) -> dict[str, int]:
        """The id of every token."""

    @property
    @abstractmethod
    def specials(self) -> dict[str, int]:
        """The control tokens' ids."""

    @property
    def added(self) -> dict[str, int]:
        """The ids of all tokens that are matched whole, control tokens among them."""
        return self.specials

    @abstractmethod
    def encode_list(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def token_starts(self, texts: list[str]) -> list[list[int]]:
        """For each text, the place of the first character of each of its tokens."""

    def shortcuts(self) -> Iterator[Shortcut]:
        """The shortcuts that suit this tokenizer, with the quickest first."""
        return iter(())

    def spelling(self, token: str) -> bytes:
        """The text that an ordinary token mostly stands for."""
        return token.replace("▁", " ").encode()

    @abstractmethod
    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]: ...

    @abstractmethod
    def with_specials(self, tokens: list[str]) -> str:
        """The stored form of this tokenizer with these further control tokens, after all others."""

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def encode(self, texts: pa.Array) -> Ragged:
        """The ids of an array of large strings. Several threads may call this at once."""
        with self._lock:
            self._bytes_seen += texts.nbytes
            if self._untried is None and self._bytes_seen >= _SHORTCUTS_FROM_BYTES:
                plain = os.environ.get("SEQDM_ENCODER") == "tokenizers"
                self._untried = iter(()) if plain else self.shortcuts()
                self._shortcut = next(self._untried, None)
        while texts.nbytes > _CHECKED_BYTES and (shortcut := self._shortcut):
            if (encoded := self._encode_by(shortcut, texts)) is not None:
                return encoded
            with self._lock:
                if self._untried and self._shortcut is shortcut:
                    self._shortcut = next(self._untried, None)
        return self.encode_plainly(texts)

    def _encode_by(self, shortcut: Shortcut, texts: pa.Array) -> Ragged | None:
        """The shortcut's ids, or None if it fails or differs from the library on a sample."""
        try:
            encoded, left = shortcut.encode(texts)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Rust panic is no Exception
            log.info("%s cannot be used here: %s", shortcut.name, str(error).partition("\n")[0])
            return None
        if len(left):
            encoded = encoded.with_rows(left, self.encode_plainly(texts.take(left)))
        rows, offsets = _rows_to_check(texts, encoded.lengths), encoded.offsets
        for row, expected in zip(rows, self.encode_list(texts.take(rows).to_pylist()), strict=True):
            if encoded.values[offsets[row] : offsets[row + 1]].tolist() != expected:
                message = "%s differs from the tokenizer on %.80r, so it is no longer used"
                log.warning(message, shortcut.name, texts[row].as_py())
                return None
        return encoded

    def encode_plainly(self, texts: pa.Array) -> Ragged:
        """The same ids, from the tokenizer's own library alone."""
        step = max(1, self.bytes_at_once * len(texts) // max(texts.nbytes, 1))
        pieces = (texts[start : start + step] for start in range(0, len(texts) or 1, step))
        return stack([Ragged.from_lists(self.encode_list(piece.to_pylist())) for piece in pieces])

    def byte_starts(self, texts: pa.Array, ids: Ragged) -> Ragged:
        """For each text with these ids, the place of the first byte of each of its tokens.

        Where the tokens spell the text exactly, their lengths tell. Else the library is asked.
        """
        data, offsets = bytes_and_offsets(self._spellings.take(ids.values))
        firsts = offsets[ids.offsets]
        starts = Ragged(offsets[:-1] - np.repeat(firsts[:-1], ids.lengths), ids.lengths)
        spelled = from_offsets(pa.large_binary(), data, firsts)
        if not len(rows := np.flatnonzero(pc.not_equal(spelled, texts.cast(pa.large_binary())))):
            return starts
        others = texts.take(rows).to_pylist()
        asked = list(map(_in_bytes, others, self.token_starts(others)))
        return starts.with_rows(rows, Ragged.from_lists(asked, np.int64))

    @cached_property
    def _spellings(self) -> pa.Array:
        by_id = {at: self.spelling(token) for token, at in self.ids.items()}
        by_id |= {at: token.encode() for token, at in self.added.items()}
        by_id |= {at: hidden_name(at).encode() for at in self.special_ids}
        return pa.array([by_id.get(at, b"") for at in range(self.size)], pa.large_binary())

    @cached_property
    def size(self) -> int:
        return max(self.ids.values()) + 1

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self.specials.values())

    @cached_property
    def token_sizes(self) -> np.ndarray:
        """The number of characters in each id's token. In a byte-level vocabulary, of bytes."""
        sizes = np.zeros(self.size, np.uint8)
        sizes[list(self.ids.values())] = np.minimum(list(map(len, self.ids)), 255)
        sizes[list(self.special_ids)] = 1
        return sizes

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.specials, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def with_control_tokens(self, text: str) -> str:
        """Spell the special tokens in a text so that they are encoded as their control ids."""
        return self.special_pattern.sub(lambda found: hidden_name(self.specials[found[0]]), text)

    def rows_with_specials(self, texts: pa.Array) -> np.ndarray:
        """The numbers of the texts in which a special token is spelled out."""
        return np.flatnonzero(pc.match_substring_regex(texts, self._arrow_pattern))

    @cached_property
    def _arrow_pattern(self) -> str:
        return "|".join(re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", token) for token in self.specials)


def _rows_to_check(texts: pa.Array, lengths: np.ndarray) -> np.ndarray:
    """A sample of about `_CHECKED_BYTES`, and of at least one row."""
    sizes = np.diff(bytes_and_offsets(texts)[1]) + 8
    count = int(_CHECKED_BYTES / sizes.mean())
    map_shards = np.linspace(0, len(texts) - 1, count * 3 // 4).astype(np.int64)
    # The most finely split rows hold the rarest characters, where encoders differ first.
    finest = min(1 + count // 4, len(texts))
    return np.union1d(map_shards, np.argpartition(sizes / (lengths + 1), finest - 1)[:finest])


def _in_bytes(text: str, places: list[int]) -> list[int]:
    """The same places in a text's UTF-8."""
    data = np.frombuffer(f"{text} ".encode(), np.uint8)
    return np.flatnonzero(data & 0xC0 != 0x80)[places].tolist()


def hidden_name(token_id: int | str) -> str:
    """The only spelling under which a control token is encoded."""
    return f"{HIDDEN_START}seqdm-7c41e9b05d3a-{token_id}\uf8f1"
