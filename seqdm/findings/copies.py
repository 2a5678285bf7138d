"""Pairs whose target equals their source."""

from collections.abc import Iterator

import numpy as np

from seqdm.encode.store import Store
from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding, share
from seqdm.prepared.pair_hashes import is_copy

_SERIOUS_SHARE = 0.02


def are_many(store: Store) -> bool:
    return len(_copied_rows(store)) > _SERIOUS_SHARE * len(store)


def _copied_rows(store: Store) -> np.ndarray:
    found = [np.flatnonzero(is_copy(store, block)) + block.start for block in store.blocks()]
    return np.concatenate(found)


def find(examined: Inspector, _: Sample) -> Iterator[Finding]:
    store = examined.corpus.store
    if len(rows := _copied_rows(store)):
        yield Finding.of_rows(
            rows,
            kind="copies",
            what=f"{share(len(rows), len(store))} have a target that copies the source.",
            remedy="Filters(drop_copies=True) drops them from training.",
            serious=len(rows) > _SERIOUS_SHARE * len(store),
            dropped_by="drop_copies",
        )
