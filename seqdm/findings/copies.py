"""Pairs whose target equals their source."""

from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Examination, Sample
from seqdm.findings.finding import Finding, share
from seqdm.prepared.pair_hashes import is_copy


def find(examined: Examination, _: Sample) -> Iterator[Finding]:
    store = examined.corpus.store
    found = [np.flatnonzero(is_copy(store, block)) + block.start for block in store.blocks()]
    if len(rows := np.concatenate(found)):
        yield Finding.of_rows(
            rows,
            kind="copies",
            what=f"{share(len(rows), len(store))} have a target that copies the source.",
            remedy="Filters(drop_copies=True) drops them from training.",
            serious=len(rows) > 0.02 * len(store),
            dropped_by="drop_copies",
        )
