"""Rows of different lengths, held end to end."""

import numpy as np
import pyarrow as pa

# Flat ids, and how many belong to each text.
Encoded = tuple[np.ndarray, np.ndarray]


def bytes_and_offsets(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Of large strings, without a copy of the bytes. The offsets start at 0."""
    _, bounds, data = texts.buffers()
    offsets = np.frombuffer(bounds, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def from_offsets(kind: pa.DataType, data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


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


def rows_having(encoded: Encoded, wanted: list[int]) -> np.ndarray:
    ids, lengths = encoded
    before = np.searchsorted(np.flatnonzero(np.isin(ids, wanted)), lengths.cumsum())
    return np.flatnonzero(np.diff(before, prepend=0))
