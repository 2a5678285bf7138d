"""Val and test pairs that are trained on. It spans splits, so it is no check of one corpus."""

import numpy as np

from seqdm.encode.corpus import KEPT, EncodedCorpus
from seqdm.findings.finding import Finding, Found, share
from seqdm.prepared.pair_hashes import PairSet


def find_overlap(train: list[EncodedCorpus], scored: list[EncodedCorpus]) -> Found:
    parts = []
    for corpus in train:
        assert corpus.selection is not None
        rows = corpus.selection.overlapping
        parts.append((corpus.store, rows[corpus.selection.reasons[rows] == KEPT]))
    trained, found = PairSet(parts), []
    # Training on the evaluation pairs and no others is a deliberate check that a model can learn.
    deliberate = sum(len(rows) for _, rows in parts) == sum(one.kept_count for one in train)
    for corpus in scored:
        if len(rows := np.flatnonzero(trained.contains(corpus.store, slice(0, len(corpus))))):
            things = f"{corpus.spec.split} pairs"
            finding = Finding.of_rows(
                rows,
                kind="overlap",
                what=f"{share(len(rows), len(corpus), things)} also occur in training.",
                remedy="Scores on them are too high. Filters(drop_overlap=True) drops them from "
                "training.",
                serious=len(rows) > 0.01 * len(corpus) and not deliberate,
            )
            found.append((corpus, finding))
    return found
