"""Apply the changes in order to some of an epoch's pairs."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seqdm.augment import dropout, rewriting
from seqdm.augment.change import Change, by_corpus, keys_of
from seqdm.augment.denoiser import Denoiser
from seqdm.batch.rows import Rows, StoredRows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Filters
from seqdm.ragged import Ragged, stack

CHANGES: list[type[Change]] = [
    rewriting.Rewriting,
    dropout.SubwordDropout,
]


class Changed(NamedTuple):
    rows: Rows  # with their special ids
    usable: np.ndarray  # (rows,), False where a side has become empty or too long for the filters


class Augmenter:
    def __init__(self, corpora: list[EncodedCorpus], filters: Filters, seed: int) -> None:
        self._corpora = [replace(corpus, selection=None) for corpus in corpora]
        self._seed = seed
        self._stored = StoredRows(corpora, framed=False)
        own = [corpus.spec.augmentation for corpus in corpora]
        # The distinct augmentations, and for each corpus the place of its own among them.
        self._options = [options for at, options in enumerate(own) if own.index(options) == at]
        self._option_of_corpus = np.array(list(map(self._options.index, own)))
        self._denoiser = Denoiser(corpora, seed)
        self._is_read = {
            side: np.array([side in corpus.store.sides for corpus in corpora]) for side in SIDES
        }
        self._most_ids = {side: filters.limit(side) for side in SIDES}
        if corpora[0].frame.shifted:
            self._most_ids["target"] += 1

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker needs neither the corpora's tables in memory nor the changes' own."""
        corpora = [replace(one, spec=replace(one.spec, data=None)) for one in self._corpora]
        state = {name: value for name, value in vars(self).items() if name != "_changes"}
        return state | {"_corpora": corpora}

    def change(self, pairs: np.ndarray, epoch: int) -> Changed:
        """The pairs as that epoch has them. They are numbered through all corpora, and sorted."""
        rows = self._stored.take(pairs)
        for at, changes in enumerate(self._changes):
            places = np.flatnonzero(self._option_of_corpus[rows.corpus_ids] == at)
            if changes and len(places):
                some = rows.take(places)
                keys = keys_of(some, epoch, self._seed)
                for change in changes:
                    some = change.apply(some, keys)
                rows = rows.with_rows(places, some.columns)
        emptied = [
            is_read[rows.corpus_ids] & (rows[side].lengths == 0)
            for side, is_read in self._is_read.items()
        ]
        framed = rows.with_columns({side: self._framed(rows, side) for side in SIDES})
        rows = self._denoiser.apply(framed, epoch)
        too_long = [rows[side].lengths > most for side, most in self._most_ids.items()]
        return Changed(rows, ~np.any([*emptied, *too_long], axis=0))

    def _framed(self, rows: Rows, side: str) -> Ragged:
        runs = list(by_corpus(rows))
        parts = rows.split([run.stop - run.start for _, run in runs])
        frames = (self._corpora[at].stored_frame for at, _ in runs)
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
