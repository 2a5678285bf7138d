"""A side that is said to be in a language, and holds numbers or ids in place of text."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding
from seqdm.options.languages import is_common_language, language_of

# Such as `7`, `-0.25`, `2024-05-01` or `doc-3`.
_NUMBER = r"^\s*[A-Za-z]{0,5}[-+_#]?[0-9][-+0-9.,:/_eE% ]*$"


def find(examined: Inspector, sample: Sample) -> Iterator[Finding]:
    for side, lang in examined.corpus.spec.langs.items():
        # A file's suffix such as `num` may be a rare language's code by chance.
        in_table = examined.text.table or not examined.text.files
        if not (is_common_language(lang) or (in_table and language_of(lang))):
            continue
        rows = sample.rows[np.flatnonzero(pc.match_substring_regex(sample.texts[side], _NUMBER))]
        if len(rows) >= 0.8 * len(sample.rows):
            yield Finding.of_rows(
                rows,
                kind="numbers",
                what=f"{sample.share_of(rows)} have a number as their {side}, and no {lang!r}.",
                remedy=f"Check the file, or name the text's column in Corpus({side}_column=...).",
                serious=True,
            )
