"""Find characters that one library's Unicode tables may know, and another's not."""

import sys
import unicodedata

import numpy as np
import pyarrow as pa

from seqdm.ragged import bytes_and_offsets

_UNKNOWN, _SETTLED, _RECENT = range(3)
_verdicts = np.zeros(sys.maxunicode + 1, np.uint8)


def rows_with_recent_characters(texts: pa.Array) -> np.ndarray:
    """Whether such a character is a letter decides where a word ends.

    No sample would find so rare a row.
    """
    data, offsets = bytes_and_offsets(texts)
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
