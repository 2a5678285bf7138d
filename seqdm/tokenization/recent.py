"""Find the rare rows that two encoders may split differently for their Unicode versions alone."""

import sys
import unicodedata

import numpy as np

_UNKNOWN, _SETTLED, _RECENT = range(3)
_verdicts = np.zeros(sys.maxunicode + 1, np.uint8)


def rows_with_recent_characters(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Rows of UTF-8 `data` with a character that one library may know and the other not.

    Whether it counts as a letter decides where a word ends. No sample would find so rare a row.
    """
    starts = np.flatnonzero(data[offsets[0] : offsets[-1]] >= 0xE0) + offsets[0]
    lead, second, third, fourth = (
        data.take(starts + step, mode="clip").astype(np.int32) for step in range(4)
    )
    points = (lead & 0x0F) << 12 | (second & 0x3F) << 6 | third & 0x3F
    points = np.where(lead >= 0xF0, points << 6 | fourth & 0x3F, points)
    for point in np.unique(points[_verdicts[points] == _UNKNOWN]).tolist():
        # Unicode 3.2 is the one old table that Python keeps. Symbols, emoji among them, split
        # as unknown characters do, so they are safe.
        new = unicodedata.ucd_3_2_0.category(chr(point)) == "Cn"
        _verdicts[point] = (
            _RECENT if new and unicodedata.category(chr(point))[0] != "S" else _SETTLED
        )
    return np.unique(np.searchsorted(offsets, starts[_verdicts[points] == _RECENT], "right") - 1)
