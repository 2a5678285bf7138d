"""Cells that were written with CSV's quoting, and are read literally."""

import re
from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding

_CSV_CELL = r'^"[^"]*(""[^"]*)+"$'
_VALID_CELL = re.compile(r'"[^"]*(""[^"]*)*"')


def find(examined: Inspector, sample: Sample) -> Iterator[Finding]:
    text = examined.text
    if examined.corpus.spec.quoting is not None:
        return
    if ".tsv" in text.suffixes:
        telling = _CSV_CELL
    elif ".csv" in text.suffixes and not text.table and not any(sample.matching('^[^"].*,')):
        telling = f'{_CSV_CELL}|^"[^"]*,[^"]*"$'  # a file for a side, which is read as lines
    else:
        return
    # A line of dialogue, as in `"Ready?" "Yes."`, shows that the quotes are text.
    if not all(_VALID_CELL.fullmatch(text) for _, text in sample.matching('^"')):
        return
    if len(rows := np.unique([row for row, _ in sample.matching(telling)])):
        yield Finding.of_rows(
            rows,
            kind="quoting",
            what=f"{sample.share_of(rows)} have a cell with CSV's quoting, which is read "
            "literally.",
            remedy="If pandas or a spreadsheet wrote it, set Corpus(quoting=True); if the quotes "
            "are text, quoting=False.",
            serious=True,
        )
