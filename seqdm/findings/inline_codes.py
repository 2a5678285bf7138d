"""The inline codes of a translation memory that are left out of its text."""

from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding, share


def find(examined: Inspector, _: Sample) -> Iterator[Finding]:
    corpus, counts = examined.corpus, examined.corpus.store.values("lost_codes")
    if len(rows := np.flatnonzero(counts)):
        dropped = corpus.spec.inline_codes == "drop"
        yield Finding.of_rows(
            rows,
            kind="inline_codes",
            what=f"{share(len(rows), len(corpus))} have lost {counts.sum():,} inline codes.",
            remedy="Corpus(inline_codes='keep') keeps their native text, such as {0} or <b>."
            if dropped
            else "Those codes have no native text to keep.",
            serious=dropped and len(rows) > 0.02 * len(corpus),
        )
