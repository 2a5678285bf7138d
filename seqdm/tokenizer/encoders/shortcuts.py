"""What the quick encoders share: their interface, the checks on them, and tests of their input.

A shortcut is a quick encoder that should give exactly the ids of the tokenizer's own library.
gigatoken.py, tokie.py and wordwise.py each hold one.
"""

import os
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from seqdm.errors import log
from seqdm.ragged import Ragged, bytes_and_offsets

# The splitting rule of OpenAI's o200k, which keeps combining marks inside words. Training uses it
# to the letter, since gigatoken accepts only the patterns that it knows.
_LEAD, _CLITIC = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
MARKS_PATTERN = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CLITIC}|{_LEAD}{_UPPER}+{_LOWER}*{_CLITIC}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# About this many bytes of each array that a shortcut encodes are compared with the library.
_CHECKED_BYTES = 2_000
# With less text than this, setting up a shortcut costs more than it saves.
_SHORTCUTS_FROM_BYTES = 100_000

# What is known of each code point. It is filled in as characters are met.
_NOT_MET, _SAFE, _NEW = range(3)
_character_status = np.zeros(sys.maxunicode + 1, np.uint8)


class Shortcut(Protocol):
    """A quicker way to the ids of the tokenizer's own library."""

    name: str

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        """Return the ids, and the indices of the rows that the library must encode instead."""


class CheckedShortcuts:
    """Runs the best shortcut that works, and compares a sample of each result with the library.

    A shortcut that raises an error gives way to the next one. One that gives other ids than the
    library sets `are_distrusted`, which turns them all off and tells the caller that earlier
    results are in doubt.
    """

    def __init__(self) -> None:
        self.are_distrusted = False
        self._bytes_seen = 0
        self._untried: Iterator[Shortcut] | None = None  # None until there is enough text
        self._current: Shortcut | None = None
        self._lock = threading.Lock()

    def encode(
        self,
        texts: pa.Array,
        candidates: Callable[[], Iterator[Shortcut]],
        library: Callable[[pa.Array], Ragged],
    ) -> Ragged:
        """Return the ids of the texts, from one of the candidates or else from the library."""
        if self.are_distrusted:
            return library(texts)
        with self._lock:
            self._bytes_seen += texts.nbytes
            if self._untried is None and self._bytes_seen >= _SHORTCUTS_FROM_BYTES:
                turned_off = os.environ.get("SEQDM_ENCODER") == "tokenizers"
                self._untried = iter(()) if turned_off else candidates()
                self._current = next(self._untried, None)

        while texts.nbytes > _CHECKED_BYTES and (shortcut := self._current):
            try:
                encoded, left_out = shortcut.encode(texts)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as error:  # a Rust panic is no Exception
                log.info("%s cannot be used here: %s", shortcut.name, str(error).partition("\n")[0])
                self._move_on_from(shortcut)
                continue
            if len(left_out):
                encoded = encoded.with_rows(left_out, library(texts.take(left_out)))
            wrong_text = _find_difference(texts, encoded, library)
            if wrong_text is None:
                return encoded
            self.are_distrusted = True
            message = "%s differs from the tokenizer on %.80r, so it is no longer used"
            log.warning(message, shortcut.name, wrong_text)
            break
        return library(texts)

    def _move_on_from(self, failed: Shortcut) -> None:
        with self._lock:
            if self._untried and self._current is failed:  # another thread may have done so
                self._current = next(self._untried, None)


def _find_difference(
    texts: pa.Array, encoded: Ragged, library: Callable[[pa.Array], Ragged]
) -> str | None:
    """Return a text of the sample to which the library gives other ids, or None."""
    rows, offsets = _rows_to_check(texts, encoded.lengths), encoded.offsets
    for row, expected in zip(rows, library(texts.take(rows)).tolist(), strict=True):
        if encoded.values[offsets[row] : offsets[row + 1]].tolist() != expected:
            return texts[row].as_py()
    return None


def _rows_to_check(texts: pa.Array, token_counts: np.ndarray) -> np.ndarray:
    """Return the indices of a sample of about `_CHECKED_BYTES`, and of at least one row."""
    sizes = np.diff(bytes_and_offsets(texts)[1]) + 8
    count = int(_CHECKED_BYTES / sizes.mean())
    evenly_spaced = np.linspace(0, len(texts) - 1, count * 3 // 4).astype(np.int64)
    # The most finely split rows hold the rarest characters, where encoders differ first.
    fine_count = min(1 + count // 4, len(texts))
    bytes_per_token = sizes / (token_counts + 1)
    finest = np.argpartition(bytes_per_token, fine_count - 1)[:fine_count]
    return np.union1d(evenly_spaced, finest)


def pre_tokenizer_steps(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the steps of a tokenizer.json's pre-tokenizer, in order."""
    return _flattened(config["pre_tokenizer"], "pretokenizers")


def normalizer_steps(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the steps of a tokenizer.json's normalizer, in order."""
    return _flattened(config["normalizer"], "normalizers")


def _flattened(step: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        return [inner for part in step[key] for inner in _flattened(part, key)]
    return [step] if step else []


def rows_with_new_characters(texts: pa.Array) -> np.ndarray:
    """Return the indices of the rows with a character that was added after Unicode 3.2.

    Libraries have different versions of the Unicode tables, which decide how such a character is
    normalized and whether it ends a word. No sample would find so rare a row.
    """
    data, offsets = bytes_and_offsets(texts)
    starts = np.flatnonzero(data >= 0xC8)  # below U+0200, nothing has been added
    points = _code_points(data, starts)
    doubtful = np.flatnonzero(_character_status.take(points) != _SAFE)
    starts, points = starts[doubtful], points[doubtful]
    for point in np.unique(points).tolist():
        # Unicode 3.2 is the only old table that Python keeps.
        is_new = unicodedata.ucd_3_2_0.category(chr(point)) == "Cn"
        # Symbols, emoji among them, are split as unknown characters are, so they are safe.
        is_symbol = unicodedata.category(chr(point)).startswith("S")
        _character_status[point] = _NEW if is_new and not is_symbol else _SAFE
    new_starts = starts[_character_status[points] == _NEW]
    return np.unique(np.searchsorted(offsets, new_starts, "right") - 1)


def _code_points(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Decode the UTF-8 characters of two, three or four bytes that begin at these offsets."""
    padded = np.append(data, np.zeros(4, np.uint8))
    four_bytes_from = np.ndarray(len(data), "<u4", padded, strides=(1,))
    code, lead_byte = four_bytes_from[starts], data.take(starts)
    of_two_bytes = (code & 0x1F) << 6 | code >> 8 & 0x3F
    of_three_bytes = (of_two_bytes & 0x3FF) << 6 | code >> 16 & 0x3F
    points = np.where(lead_byte < 0xE0, of_two_bytes, of_three_bytes)
    astral = np.flatnonzero(lead_byte >= 0xF0)
    points[astral] = points[astral] << 6 | code[astral] >> 24 & 0x3F
    return points
