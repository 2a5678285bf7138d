"""What seqdm asks of a tokenizer, whichever library runs it."""

import re
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

_LIST_ROWS = 4096

# Flat ids, and how many belong to each text.
Encoded = tuple[np.ndarray, np.ndarray]


class Encoder(ABC):
    """Encodes text as text: a literal `<eos>` in it never becomes the control id."""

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
    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]: ...

    @abstractmethod
    def with_specials(self, tokens: list[str]) -> str:
        """The stored form of this tokenizer with these further control tokens, after all others."""

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def encode(self, texts: pa.Array) -> Encoded:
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
    return f"\uf8f0seqdm-7c41e9b05d3a-{token_id}\uf8f1"


def take_rows(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Those stretches, end to end."""
    places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places += np.arange(len(places))
    return values.take(places)


def with_rows(old: Encoded, rows: np.ndarray, new: Encoded) -> Encoded:
    """With `new` in place of those rows, which are in order."""
    ids, lengths = old
    replaced, new_lengths = np.zeros(len(lengths), bool), lengths.copy()
    replaced[rows], new_lengths[rows] = True, new[1]
    slots = np.repeat(replaced, new_lengths)
    merged = np.empty(len(slots), ids.dtype)
    merged[slots], merged[~slots] = new[0], ids[np.repeat(~replaced, lengths)]
    return merged, new_lengths
