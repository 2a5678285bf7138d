"""Rows of different lengths, held end to end in one array."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BLOCK = 32  # values
_TABLE_WIDTH = 256


class Ragged(NamedTuple):
    """Rows of ids or labels without padding."""

    values: np.ndarray  # (tokens,), or (tokens, factors)
    lengths: np.ndarray  # (rows,), how many of the values belong to each row

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], dtype: type = np.uint32) -> "Ragged":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.fromiter(chain.from_iterable(rows), dtype), lengths)

    @classmethod
    def gather(cls, values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """Copy the stretches of `values` that have these starts and lengths.

        Where a stretch passes either end of `values`, its cells hold anything.
        """
        if not len(values):
            return cls(np.zeros((lengths.sum(), *values.shape[1:]), values.dtype), lengths)
        inside = (
            len(starts) and starts.min() >= 0 and (starts + lengths).max() + _BLOCK <= len(values)
        )
        if inside and values.ndim == 1:
            return _gather_in_blocks(values, starts, lengths)
        return cls(values.take(_ranges(starts, lengths), axis=0, mode="clip"), lengths)

    @property
    def longest(self) -> int:
        return self.lengths.item(self.lengths.argmax())  # several times quicker than `max`

    @property
    def offsets(self) -> np.ndarray:
        """(rows + 1,), where each row starts, and then where the last one ends."""
        return np.concatenate([[0], self.lengths.cumsum()])

    @property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    def take(self, rows: np.ndarray) -> "Ragged":
        """Return these rows, in this order."""
        return _from_binary(_as_binary(self).take(rows), self.values, self.lengths.take(rows))

    def without_first(self, counts: np.ndarray | int) -> "Ragged":
        """Return the same rows, with that many values taken off the start of each."""
        return Ragged.gather(self.values, self.starts + counts, self.lengths - counts)

    def with_rows(self, rows: np.ndarray, new: "Ragged") -> "Ragged":
        """Return a copy in which the rows of `new` take the place of these rows."""
        order = np.arange(len(self.lengths))
        order[rows] = len(order) + np.arange(len(rows))
        if new.values.max(initial=0) <= np.iinfo(self.values.dtype).max:  # which saves memory
            new = Ragged(new.values.astype(self.values.dtype), new.lengths)
        return stack([self, new]).take(order)

    def count_of(self, wanted: list[int]) -> np.ndarray:
        """Return for each row how many of its values are among `wanted`."""
        positions = np.flatnonzero(np.isin(self.values, wanted))
        return np.diff(np.searchsorted(positions, self.offsets))

    def tolist(self) -> list[list[int]]:
        values = self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def starts_with(self, other: "Ragged") -> np.ndarray:
        """Return for each row whether it begins with the same row of `other`."""
        prefixes = Ragged.gather(self.values, self.starts, np.minimum(self.lengths, other.lengths))
        return pc.equal(_as_binary(prefixes), _as_binary(other)).to_numpy(zero_copy_only=False)


def stack(parts: Sequence[Ragged]) -> Ragged:
    """Return the rows of the first part, then those of the second, and so on."""
    if len(parts) == 1:
        return parts[0]
    values, lengths = zip(*parts, strict=True)
    return Ragged(np.concatenate(values), np.concatenate(lengths))


def join(parts: Sequence[Ragged]) -> Ragged:
    """Return each row of the first part, followed by the same row of the second, and so on."""
    dtype = np.result_type(*(part.values for part in parts))
    alike = [Ragged(part.values.astype(dtype, copy=False), part.lengths) for part in parts]
    joined = pc.binary_join_element_wise(*map(_as_binary, alike), pa.scalar(b"", pa.large_binary()))
    return _from_binary(joined, alike[0].values, np.sum([part.lengths for part in parts], axis=0))


def places_in_rows(lengths: np.ndarray) -> np.ndarray:
    """Return each value's position in its row, for rows with these lengths."""
    return _ranges(np.zeros_like(lengths), lengths)


def columns_before(ends: np.ndarray, width: int) -> np.ndarray:
    """Return a mask (rows, width) that is True in each row before its column in `ends`."""
    if width > _TABLE_WIDTH:
        return np.arange(width) < ends[:, None]
    return _triangle(width).take(ends, axis=0, mode="clip")  # several times quicker than comparing


@cache
def _triangle(width: int) -> np.ndarray:
    return np.tri(width + 1, width, -1, bool)


def _ranges(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """Return `count` numbers from each start on, all end to end."""
    numbers = np.repeat(starts - (counts.cumsum() - counts) * step, counts)
    return numbers + np.arange(0, len(numbers) * step, step)


def _gather_in_blocks(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """Copy whole blocks of values, and then leave out the excess in each row's last block.

    From a large memory map this is three times quicker than indexing each value, since the
    processor can wait for many blocks at once.
    """
    size, counts = values.itemsize, -(-lengths // _BLOCK)
    block_at = np.ndarray((len(values) - _BLOCK + 1,), f"V{_BLOCK * size}", values, 0, (size,))
    copied = block_at[_ranges(starts, counts, _BLOCK)].view(values.dtype)
    still_wanted = -_ranges(-lengths, counts, _BLOCK)  # for each block, of its row's values
    return Ragged(copied[columns_before(still_wanted, _BLOCK).ravel()], lengths)


def bytes_and_offsets(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of an array of large strings, not copied, and its offsets counted from 0."""
    _, bounds, data = texts.buffers()
    offsets = np.frombuffer(bounds, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def from_offsets(kind: pa.DataType, data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Return an array of large strings or large binaries over `data`, which is not copied."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def concatenated(*pieces: pa.Array | str) -> pa.Array:
    """Join arrays of texts row by row. A string stands for the same text in every row."""
    separator = pa.scalar("", pa.large_string())
    arrays = [
        pa.scalar(piece, pa.large_string()) if isinstance(piece, str) else piece for piece in pieces
    ]
    return pc.binary_join_element_wise(*arrays, separator)


def _as_binary(rows: Ragged) -> pa.Array:
    """View each row as a byte string. Arrow copies that at once, where NumPy indexes each value."""
    bytes_a_value = rows.values.itemsize * math.prod(rows.values.shape[1:])
    data = np.ascontiguousarray(rows.values).reshape(-1)
    return from_offsets(pa.large_binary(), data, rows.offsets * bytes_a_value)


def _from_binary(rows: pa.Array, like: np.ndarray, lengths: np.ndarray) -> Ragged:
    values = bytes_and_offsets(rows)[0].view(like.dtype)
    return Ragged(values.reshape(-1, *like.shape[1:]), lengths)
