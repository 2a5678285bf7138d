"""Find characters that one library's Unicode tables may know, and another's not."""

import sys
import unicodedata

import numpy as np
import pyarrow as pa

from seqdm.ragged import bytes_and_offsets

_UNKNOWN, _SETTLED, _RECENT = range(3)
_verdicts = np.zeros(sys.maxunicode + 1, np.uint8)


def rows_with_recent_characters(texts: pa.Array) -> np.ndarray:
    """The numbers of the rows with a character that was added after Unicode 3.2.

    The tables decide how such a character is normalized, and whether it ends a word. No sample
    would find so rare a row.
    """
    data, offsets = bytes_and_offsets(texts)
    starts = np.flatnonzero(data >= 0xC8)  # below U+0200, nothing has been added
    points = _code_points(data, starts)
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


def _code_points(data: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Decode the UTF-8 characters of two, three or four bytes that begin at these places."""
    fours = np.ndarray(len(data), "<u4", np.append(data, np.zeros(4, np.uint8)), strides=(1,))
    code, first = fours[starts], data.take(starts)
    of_two = (code & 0x1F) << 6 | code >> 8 & 0x3F
    points = np.where(first < 0xE0, of_two, (of_two & 0x3FF) << 6 | code >> 16 & 0x3F)
    astral = np.flatnonzero(first >= 0xF0)
    points[astral] = points[astral] << 6 | code[astral] >> 24 & 0x3F
    return points
