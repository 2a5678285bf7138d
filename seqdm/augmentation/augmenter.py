"""Apply the changes in order to some of an epoch's pairs."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seqdm.augmentation import dropout, rewriting
from seqdm.augmentation.change import Change, by_corpus
from seqdm.batches.rows import Rows
from seqdm.hashing import scramble
from seqdm.prepared.compiling import room_of
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.stored_rows import StoredRows
from seqdm.ragged import Ragged, stack
from seqdm.settings import Settings

CHANGES: list[type[Change]] = [
    rewriting.Rewriting,
    dropout.SubwordDropout,
]


class Changed(NamedTuple):
    rows: Rows  # with their special ids
    usable: np.ndarray  # (rows,), False where a side has become empty or too long for the filters


class Augmenter:
    def __init__(self, corpora: list[PreparedCorpus], settings: Settings) -> None:
        self._corpora = [replace(corpus, selection=None) for corpus in corpora]
        self._seed = settings.seed
        self._stored = StoredRows(corpora, framed=False)
        own = [settings.augmentation_of(corpus.options) for corpus in corpora]
        # The distinct augmentations, and for each corpus the place of its own among them.
        self._options = [options for at, options in enumerate(own) if own.index(options) == at]
        self._option_of_corpus = np.array(list(map(self._options.index, own)))
        rooms = [room_of(corpus.frame, settings.filters) for corpus in corpora]
        sides = corpora[0].store.sides
        self._rooms = {side: np.array([room[side] for room in rooms]) for side in sides}

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker needs neither the corpora's tables in memory nor the changes' own."""
        corpora = [replace(one, options=replace(one.options, data=None)) for one in self._corpora]
        state = {name: value for name, value in vars(self).items() if name != "_changes"}
        return state | {"_corpora": corpora}

    def change(self, pairs: np.ndarray, epoch: int) -> Changed:
        """The pairs as that epoch has them. They are numbered through all corpora, and sorted."""
        rows = self._stored.take(pairs)
        for at, changes in enumerate(self._changes):
            places = np.flatnonzero(self._option_of_corpus[rows.corpus_ids] == at)
            if changes and len(places):
                some = rows.take(places)
                keys = self._keys(some, epoch)
                for change in changes:
                    some = change.apply(some, keys)
                rows = rows.with_rows(places, some.columns)
        sides = [(rows[side].lengths, room[rows.corpus_ids]) for side, room in self._rooms.items()]
        usable = np.all([(size > 0) & (size <= room) for size, room in sides], axis=0)
        return Changed(
            rows.with_columns({side: self._framed(rows, side) for side in rows.columns}), usable
        )

    def _framed(self, rows: Rows, side: str) -> Ragged:
        runs = list(by_corpus(rows))
        parts = rows.split([run.stop - run.start for _, run in runs])
        frames = (self._corpora[at].frame for at, _ in runs)
        return stack(
            [one.around(side, part[side]) for one, part in zip(frames, parts, strict=True)]
        )

    @cached_property
    def _changes(self) -> list[list[Change]]:
        """For each of the distinct augmentations, the changes that it turns on."""
        return [
            [change for kind in CHANGES if (change := kind(options, self._corpora)).is_on]
            for options in self._options
        ]

    def _keys(self, rows: Rows, epoch: int) -> np.ndarray:
        of_pairs = np.concatenate([scramble(rows.indices[run], at) for at, run in by_corpus(rows)])
        return scramble(scramble(of_pairs, epoch), self._seed)
