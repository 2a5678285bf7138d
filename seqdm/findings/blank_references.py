"""Sources of val and test that have no translation. They are scored all the same."""

from collections.abc import Iterator

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding, share

_SERIOUS_SHARE = 0.005


def rows_of(corpus: EncodedCorpus) -> np.ndarray:
    store = corpus.store
    if corpus.spec.split == "train" or len(store.sides) < 2 or not store.has_flags:
        return np.zeros(0, np.int64)
    rows = np.flatnonzero(store["flags"])
    pairs = zip(store.texts("source", rows), store.texts("target", rows), strict=True)
    return rows[[bool(source.strip()) and not target.strip() for source, target in pairs]]


def find(examined: Inspector, _: Sample) -> Iterator[Finding]:
    if len(rows := rows_of(examined.corpus)):
        yield Finding.of_rows(
            rows,
            kind="blank_references",
            what=f"{share(len(rows), len(examined.corpus))} have a source and no reference, so "
            "even a perfect translation lowers the scores.",
            remedy="Fill them in, or remove those lines from both sides.",
            serious=len(rows) > _SERIOUS_SHARE * len(examined.corpus),
        )
