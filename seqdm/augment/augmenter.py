"""Augment some of an epoch's pairs: read their stored rows, change them, and frame them."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seqdm.augment.change import Change, corpus_runs, row_seeds
from seqdm.augment.denoiser import Denoiser
from seqdm.augment.dropout import SubwordDropout
from seqdm.augment.rewriting import Rewriting
from seqdm.batch.rows import Rows, StoredRows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Augmentation
from seqdm.ragged import Ragged, stack


class Changed(NamedTuple):
    """Some augmented rows."""

    rows: Rows  # with their special ids
    usable: np.ndarray  # (rows,), False where a side has become empty or too long for the filters


def _changes_for(options: Augmentation, corpora: list[EncodedCorpus]) -> list[Change]:
    """Return the changes that these options turn on, in the order in which they apply."""
    changes: list[Change] = []
    if options.changes_text:
        changes.append(Rewriting(options, corpora))
    if options.subword_dropout:
        changes.append(SubwordDropout(options.subword_dropout, corpora))
    return changes


class Augmenter:
    """The source of a training split's augmented rows. Each corpus has its own Augmentation."""

    def __init__(self, corpora: list[EncodedCorpus], seed: int) -> None:
        self._corpora = [replace(corpus, selection=None) for corpus in corpora]
        self._seed = seed
        self._stored = StoredRows(corpora, framed=False)
        self._denoiser = Denoiser(corpora, seed)
        # Corpora with equal options form a group, and are changed together.
        self._group_options: list[Augmentation] = []
        for corpus in corpora:
            if corpus.spec.augmentation not in self._group_options:
                self._group_options.append(corpus.spec.augmentation)
        self._group_of_corpus = np.array(
            [self._group_options.index(corpus.spec.augmentation) for corpus in corpora]
        )
        self._has_side = {
            side: np.array([side in corpus.store.sides for corpus in corpora]) for side in SIDES
        }
        limits = [corpus.template.limits for corpus in corpora]
        self._max_row = np.array([item.row or np.inf for item in limits])
        self._max_ids = {side: np.array([item.of(side) for item in limits]) for side in SIDES}
        if corpora[0].frame.shifted:  # a target then has one id more than it takes columns
            self._max_ids["target"] += 1

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the corpora's tables and the changes, which a spawned worker does not need."""
        corpora = [
            replace(corpus, spec=replace(corpus.spec, data=None)) for corpus in self._corpora
        ]
        state = {name: value for name, value in vars(self).items() if name != "_group_changes"}
        return state | {"_corpora": corpora}

    def change(self, pairs: np.ndarray, epoch: int) -> Changed:
        """Return the pairs as that epoch has them. `pairs` are sorted numbers in the split."""
        rows = self._stored.take(pairs)
        for group, changes in enumerate(self._group_changes):
            members = np.flatnonzero(self._group_of_corpus[rows.corpus_ids] == group)
            if changes and len(members):
                changed = rows.take(members)
                seeds = row_seeds(changed, epoch, self._seed)
                for change in changes:
                    changed = change.apply(changed, seeds)
                rows = rows.with_rows(members, changed.columns)
        emptied = [
            has_side[rows.corpus_ids] & (rows[side].lengths == 0)
            for side, has_side in self._has_side.items()
        ]
        framed = rows.with_columns({side: self._framed(rows, side) for side in SIDES})
        rows = self._denoiser.apply(framed, epoch)
        too_long = [rows[side].lengths > self._max_ids[side][rows.corpus_ids] for side in SIDES]
        joined = rows["source"].lengths + rows["target"].lengths
        too_long.append(joined > self._max_row[rows.corpus_ids])
        return Changed(rows, ~np.any([*emptied, *too_long], axis=0))

    def _framed(self, rows: Rows, side: str) -> Ragged:
        """Return one side of the rows, each with its corpus's special ids."""
        runs = list(corpus_runs(rows))
        parts = rows.split([run.stop - run.start for _, run in runs])
        framed = [
            self._corpora[corpus_id].stored_frame.around(side, part[side])
            for (corpus_id, _), part in zip(runs, parts, strict=True)
        ]
        return stack(framed)

    @cached_property
    def _group_changes(self) -> list[list[Change]]:
        return [_changes_for(options, self._corpora) for options in self._group_options]
