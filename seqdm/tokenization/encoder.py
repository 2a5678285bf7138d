"""What seqdm asks of a tokenizer, whichever library runs it."""

import os
import re
import threading
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import chain
from typing import Protocol

import numpy as np
import pyarrow as pa

from seqdm.errors import log
from seqdm.tokenization.ragged import Encoded, bytes_and_offsets, with_rows

HIDDEN_START = "\uf8f0"
_LIST_ROWS = 4096
_CHECKED_ROWS = 96
# Below this, setting a shortcut up costs more than it saves.
_SHORTCUTS_FROM_BYTES = 100_000


class Shortcut(Protocol):
    """A quicker way to the ids of the tokenizer's own library."""

    name: str

    def encode(self, texts: pa.Array) -> tuple[Encoded, np.ndarray] | None:
        """With the rows that it leaves to the library. None if it cannot serve this tokenizer."""


class Encoder(ABC):
    """Encodes text as text: a literal `<eos>` in it never becomes the control id."""

    def __init__(self) -> None:
        self._shortcuts: list[Shortcut] | None = None
        self._lock = threading.Lock()

    @property
    def whole_words(self) -> bool:
        """Whether a token is a word."""
        return False

    @property
    @abstractmethod
    def ids(self) -> dict[str, int]:
        """Every token's."""

    @property
    @abstractmethod
    def specials(self) -> dict[str, int]:
        """The control tokens' ids."""

    @abstractmethod
    def encode_list(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def shortcuts(self) -> list[Shortcut]:
        """The quickest first."""

    @abstractmethod
    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]: ...

    @abstractmethod
    def with_specials(self, tokens: list[str]) -> str:
        """The stored form of this tokenizer with these further control tokens, after all others."""

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def encode(self, texts: pa.Array) -> Encoded:
        """Several threads may call it at once."""
        with self._lock:
            if self._shortcuts is None and texts.nbytes >= _SHORTCUTS_FROM_BYTES:
                plain = os.environ.get("SEQDM_ENCODER") == "tokenizers"
                self._shortcuts = [] if plain else self.shortcuts()
        while len(texts) and (shortcuts := self._shortcuts):
            if encoded := self._encode_by(shortcuts[0], texts):
                return encoded
            self._shortcuts = shortcuts[1:]
        return self.encode_plainly(texts)

    def _encode_by(self, shortcut: Shortcut, texts: pa.Array) -> Encoded | None:
        """None if a spot check fails."""
        if (result := shortcut.encode(texts)) is None:
            return None
        (ids, lengths), left = result
        if len(left):
            ids, lengths = with_rows((ids, lengths), left, self.encode_plainly(texts.take(left)))
        spread = np.linspace(0, len(texts) - 1, _CHECKED_ROWS).astype(np.int64)
        # The most finely split rows hold the rarest characters, where encoders differ first.
        density = lengths / (np.diff(bytes_and_offsets(texts)[1]) + 8)
        rows = np.union1d(spread, np.argsort(density)[-_CHECKED_ROWS // 3 :])
        ends = lengths.cumsum()
        for row, expected in zip(rows, self.encode_list(texts.take(rows).to_pylist()), strict=True):
            if ids[ends[row] - lengths[row] : ends[row]].tolist() != expected:
                message = "%s differs from the tokenizer on %.80r, so it is no longer used"
                log.warning(message, shortcut.name, texts[row].as_py())
                return None
        return ids, lengths

    def encode_plainly(self, texts: pa.Array) -> Encoded:
        ids, lengths = [np.zeros(0, np.uint32)], [np.zeros(0, np.int64)]
        for start in range(0, len(texts), _LIST_ROWS):
            rows = self.encode_list(texts[start : start + _LIST_ROWS].to_pylist())
            ids.append(np.fromiter(chain.from_iterable(rows), np.uint32))
            lengths.append(np.fromiter(map(len, rows), np.int64))
        return np.concatenate(ids), np.concatenate(lengths)

    @cached_property
    def size(self) -> int:
        return max(self.ids.values()) + 1

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self.specials.values())

    @cached_property
    def token_sizes(self) -> np.ndarray:
        """By id, the characters of each token, which in a byte-level vocabulary are bytes."""
        sizes = np.zeros(self.size, np.uint8)
        sizes[list(self.ids.values())] = np.minimum(list(map(len, self.ids)), 255)
        sizes[list(self.special_ids)] = 1
        return sizes

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.specials, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def with_control_tokens(self, prompt: str) -> str:
        """A prompt comes from the settings, not the corpus, so special tokens in it do count."""
        if not prompt:
            return prompt
        return self.special_pattern.sub(lambda found: hidden_name(self.specials[found[0]]), prompt)


def hidden_name(token_id: int | str) -> str:
    """The only spelling under which a control token is encoded."""
    return f"{HIDDEN_START}seqdm-7c41e9b05d3a-{token_id}\uf8f1"
