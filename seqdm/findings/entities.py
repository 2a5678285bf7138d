"""HTML's character references, such as `&quot;`, which a model would learn to write."""

import html
import re
from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding

_REFERENCE = r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#[0-9]{2,7}|#[xX][0-9A-Fa-f]{2,6});"


def find(_: Inspector, sample: Sample) -> Iterator[Finding]:
    found = {
        row: reference
        for row, text in sample.matching(_REFERENCE)
        for reference in re.findall(_REFERENCE, text)
        if not html.unescape(reference).endswith(";")
    }
    if len(rows := np.array(sorted(found))):
        yield Finding.of_rows(
            rows,
            kind="html_entities",
            what=f"{sample.share_of(rows)} hold HTML entities, such as {found[rows[0]]}.",
            remedy="Unless the model is to read and write them, undo them with html.unescape.",
            serious=len(rows) > 0.02 * len(sample.rows),
        )
