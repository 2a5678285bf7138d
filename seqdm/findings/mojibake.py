"""Text that was decoded with the wrong encoding before it reached the files."""

from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Examination, Sample
from seqdm.findings.finding import Finding

# UTF-8's first byte and then a further one, each read as a single-byte character.
_MAYBE_MOJIBAKE = r"[Â-ôĂРС√][\x80-\xbf\x{152}-\x{2dc}\x{402}-\x{40f}\x{452}-\x{491}‐-™]|\x{fffd}"  # noqa: RUF001


def find(_: Examination, sample: Sample) -> Iterator[Finding]:
    rows = np.unique([row for row, text in sample.matching(_MAYBE_MOJIBAKE) if _is_garbled(text)])
    if len(rows):
        yield Finding.of_rows(
            rows,
            kind="mojibake",
            what=f"{sample.share_of(rows)} hold text that was decoded with the wrong encoding.",
            remedy="Check Corpus(encoding=...), or repair the text with ftfy.",
            serious=len(rows) > len(sample.rows) / 200,
        )


def _is_garbled(text: str) -> bool:
    import ftfy

    return "\ufffd" in text or ftfy.fix_encoding(text, fix_c1_controls=False) != text
