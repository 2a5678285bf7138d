"""Pad ragged rows into a rectangle."""

import numpy as np

from seqdm.ragged import Ragged, columns_before

IGNORE = -100  # the label of a cell that has no loss


def pad(
    rows: Ragged, width: int, fill: int, *, left: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The rows as int64 of shape (rows, width), and a mask that is True at the padding."""
    values, lengths = rows
    shape = len(lengths), width, *values.shape[1:]
    if len(values) == len(lengths) * width:  # as in most batches of a large, sorted corpus
        return values.reshape(shape).astype(np.int64), np.zeros(shape[:2], bool)
    used = columns_before(lengths, width)
    used = used[:, ::-1] if left else used
    padded = np.full(shape, fill, np.int64)
    padded[used] = values.astype(np.int64)
    return padded, np.ascontiguousarray(~used)
