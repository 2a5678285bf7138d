"""Find batches' pairs in their stores: the stage between a plan and padding."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from seqdm.batches.framed import Framed
from seqdm.batches.stored import StoredSide
from seqdm.corpus.options import SIDES
from seqdm.prepared.corpus import PreparedCorpus


class Pairs(NamedTuple):
    """One batch's, corpus by corpus."""

    source: Framed
    target: Framed
    indices: np.ndarray
    corpus_ids: np.ndarray
    extras: np.ndarray  # (pairs, extra columns)


class Gatherer:
    """It works on several batches at once, since a NumPy call costs more than a batch's rows do."""

    def __init__(self, corpora: list[PreparedCorpus], factor_counts: dict[str, int]) -> None:
        # A spawned worker gets no filter's result, and maps the files again.
        self._corpora = [replace(corpus, selection=None) for corpus in corpora]
        self._factor_counts, self._firsts = factor_counts, np.cumsum([0, *map(len, corpora)])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sides"}

    @cached_property
    def _sides(self) -> dict[str, list[StoredSide]]:
        return {
            side: [StoredSide(corpus, side, self._factor_counts[side]) for corpus in self._corpora]
            for side in SIDES
        }

    def gather(self, batches: list[np.ndarray]) -> Iterator[Pairs]:
        """Each batch has at least one pair. They are numbered through all corpora."""
        run = _Run(batches, self._firsts)
        indices = np.empty_like(run.rows)
        extras = np.zeros((len(indices), len(self._corpora[0].options.extras)))
        for at, places in run.places.items():
            store, rows = self._corpora[at].store, run.rows[places]
            indices[places] = store.numbers(rows)
            if extras.size:
                extras[places] = store.extras[rows]
        sides = (_framed(run, self._sides[side]) for side in SIDES)
        for source, target, batch in zip(*sides, run.batches, strict=True):
            yield Pairs(source, target, indices[batch], run.owners[batch], extras[batch])


class _Run:
    """Some batches' pairs end to end, each batch's in the order of their corpora."""

    def __init__(self, batches: list[np.ndarray], firsts: np.ndarray) -> None:
        sizes, corpora = list(map(len, batches)), len(firsts) - 1
        numbers, bounds = np.concatenate(batches).astype(np.int64), np.cumsum([0, *sizes])
        keys = np.repeat(np.arange(len(sizes)) * corpora, sizes)
        self.owners = np.zeros_like(numbers)
        if corpora > 1:
            self.owners = firsts.searchsorted(numbers, "right") - 1
            keys += self.owners
            order = keys.argsort(kind="stable")
            numbers, self.owners = numbers[order], self.owners[order]
        self.rows = numbers - firsts[self.owners]  # each pair's in its corpus
        self.starts = bounds[:-1]
        self.batches = [slice(*ends) for ends in pairwise(bounds.tolist())]
        counts = np.bincount(keys, minlength=len(sizes) * corpora).reshape(-1, corpora)
        # Where each corpus's pairs are in the run, and in each batch.
        present = np.flatnonzero(counts.any(axis=0)).tolist()
        self.places = {at: np.flatnonzero(self.owners == at) for at in present}
        self.groups = [
            [(at, slice(*ends)) for at, ends in enumerate(pairwise([0, *row])) if ends[0] < ends[1]]
            for row in counts.cumsum(axis=1).tolist()
        ]


def _framed(run: _Run, stored: list[StoredSide]) -> Iterator[Framed]:
    starts, lengths, margins = np.empty((3, len(run.rows)), np.int64)
    for at, places in run.places.items():
        first, lengths[places] = stored[at].locate(run.rows[places])
        starts[places] = first
        margins[places] = np.minimum(first, len(stored[at].ids.array) - first)
    extremes = (
        np.minimum.reduceat(lengths, run.starts).tolist(),
        np.maximum.reduceat(lengths, run.starts).tolist(),
        np.minimum.reduceat(margins, run.starts).tolist(),
    )
    alike = all((one.head, one.tail) == (stored[0].head, stored[0].tail) for one in stored)
    whole = [(stored[0], slice(None))]
    for own, batch, *rest in zip(run.groups, run.batches, *extremes, strict=True):
        groups = [(stored[at], rows) for at, rows in own]
        yield Framed(groups, whole if alike else groups, starts[batch], lengths[batch], *rest)
