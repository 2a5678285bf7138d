"""What all changes to rows share: their interface, and the seeds of their random draws."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np

from seqdm.batch.rows import Rows
from seqdm.hashing import ODD, scramble

# Each kind of draw scrambles a row's seed with a number of its own, so that they are independent.
# Saved runs depend on these values, so only add to the end.
CASING, PUNCTUATION, TYPO, TYPO_PLACE, TRANSFORM, SOURCE_DROPOUT, TARGET_DROPOUT = range(7)
SPAN_LENGTHS, SPAN_PLACES = range(7, 9)


class Change(Protocol):
    """One kind of augmentation, which maps rows without their special ids to other such rows."""

    def apply(self, rows: Rows, seeds: np.ndarray) -> Rows:
        """Return the same pairs, changed. A pair that is left with an empty side is served plain.

        All randomness must come from `seeds`, which are the `row_seeds`, so that neither the
        hardware nor a resume alters a row.
        """


def row_seeds(rows: Rows, epoch: int, seed: int) -> np.ndarray:
    """Return a uint64 for each row, made of its corpus, its index there, the epoch and the seed."""
    pairs = scramble(rows.indices.astype(np.uint64) + rows.corpus_ids.astype(np.uint64) * ODD)
    return scramble(scramble(pairs, epoch), seed)


def corpus_runs(rows: Rows) -> Iterator[tuple[int, slice]]:
    """Yield the corpus id and the slice of each run of rows that are from one corpus."""
    starts = np.flatnonzero(np.diff(rows.corpus_ids, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(rows)]):
        yield int(rows.corpus_ids[start]), slice(start, stop)
