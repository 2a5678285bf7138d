"""Encode with gigatoken, which is many times quicker for the tokenizers that it supports."""

import sys
import threading
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.errors import log
from seqdm.ragged import Ragged, bytes_and_offsets

# gigatoken remembers every word it has met, so it is loaded afresh to keep memory flat.
_RELOAD_AFTER_BYTES = 192 << 20
# Text with few spaces is nearly all new words.
_LONG_WORD_BYTES, _UNSPACED_WEIGHT = 32, 6
_UNKNOWN, _SETTLED, _RECENT = range(3)
_verdicts = np.zeros(sys.maxunicode + 1, np.uint8)


class Gigatoken:
    name = "gigatoken"

    def __init__(self, tokenizer_json: str) -> None:
        self._json, self._bytes = tokenizer_json, 0
        self._loaded: Any = None
        self._lock = threading.Lock()

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray] | None:
        data, offsets = bytes_and_offsets(texts)
        try:
            with self._lock:
                encoded = self._encode(data, offsets)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Rust panic is no Exception
            log.info("gigatoken cannot be used here: %s", str(error).partition("\n")[0])
            return None
        return encoded, _rows_with_recent_characters(data, offsets)

    def _encode(self, data: np.ndarray, offsets: np.ndarray) -> Ragged:
        import awkward as ak
        import gigatoken

        unspaced = len(data) > _LONG_WORD_BYTES * np.count_nonzero(data == ord(" "))
        self._bytes += len(data) * (_UNSPACED_WEIGHT if unspaced else 1)
        if self._loaded is None or self._bytes > _RELOAD_AFTER_BYTES:
            self._loaded, self._bytes = None, 0
            self._loaded = gigatoken.Tokenizer.from_json(self._json)
        characters = ak.contents.NumpyArray(data, parameters={"__array__": "char"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets), characters, parameters={"__array__": "string"}
        )
        encoded = self._loaded.encode_batch(ak.Array(strings)).layout
        return Ragged(np.asarray(encoded.content.data), np.diff(encoded.offsets.data))


def _rows_with_recent_characters(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Rows of UTF-8 `data` with a character that one library may know and the other not.

    Whether it counts as a letter decides where a word ends. No sample would find so rare a row.
    """
    starts = np.flatnonzero(data >= 0xE0)
    fours = np.ndarray(len(data), "<u4", np.append(data, np.zeros(4, np.uint8)), strides=(1,))
    code = fours[starts]
    points = (code & 0x0F) << 12 | (code & 0x3F00) >> 2 | code >> 16 & 0x3F
    astral = np.flatnonzero(data.take(starts) >= 0xF0)
    points[astral] = points[astral] << 6 | code[astral] >> 24 & 0x3F
    unsettled = np.flatnonzero(_verdicts.take(points) != _SETTLED)
    starts, points = starts[unsettled], points[unsettled]
    for point in np.unique(points).tolist():
        # Unicode 3.2 is the one old table that Python keeps. Symbols, emoji among them, split
        # as unknown characters do, so they are safe.
        new = unicodedata.ucd_3_2_0.category(chr(point)) == "Cn"
        _verdicts[point] = (
            _RECENT if new and unicodedata.category(chr(point))[0] != "S" else _SETTLED
        )
    return np.unique(np.searchsorted(offsets, starts[_verdicts[points] == _RECENT], "right") - 1)
