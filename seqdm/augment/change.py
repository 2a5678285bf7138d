"""What a change to rows is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from seqdm.batch.rows import Rows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.hashing import ODD, scramble
from seqdm.options.groups import Augmentation

# What a pair's key is scrambled for. Saved runs depend on these values, so only add to the end.
CASING, PUNCTUATION, TYPO, TYPO_PLACE, TRANSFORM, SOURCE_DROPOUT, TARGET_DROPOUT = range(7)
SPAN_LENGTHS, SPAN_PLACES = range(7, 9)


class Change(ABC):
    """Maps stored rows, which have no special ids around them yet, to other rows."""

    def __init__(self, options: Augmentation, corpora: list[EncodedCorpus]) -> None:
        self.options, self.corpora = options, corpora

    @property
    @abstractmethod
    def is_on(self) -> bool: ...

    @abstractmethod
    def apply(self, rows: Rows, keys: np.ndarray) -> Rows:
        """The same pairs, changed. A pair that is left with an empty side is served plain.

        `keys` has a uint64 for each pair, made of the seed, the epoch and the pair. All chance must
        come from it, so that neither the hardware nor a resume alters a row.
        """


def keys_of(rows: Rows, epoch: int, seed: int) -> np.ndarray:
    """A uint64 for each row, made of its corpus, its number there, the epoch and the seed."""
    of_pairs = scramble(rows.indices.astype(np.uint64) + rows.corpus_ids.astype(np.uint64) * ODD)
    return scramble(scramble(of_pairs, epoch), seed)


def by_corpus(rows: Rows) -> Iterator[tuple[int, slice]]:
    """Each run of rows from one corpus, with that corpus's place in the split."""
    starts = np.flatnonzero(np.diff(rows.corpus_ids, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(rows)]):
        yield int(rows.corpus_ids[start]), slice(start, stop)
