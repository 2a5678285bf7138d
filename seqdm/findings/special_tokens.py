"""Special tokens that stand in a corpus, where they are encoded as ordinary text."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding
from seqdm.options.spec import side_of

_MOST_NAMED = 5


def find(examined: Inspector, sample: Sample) -> Iterator[Finding]:
    store, rows, tokens = examined.corpus.store, set(), Counter[str]()
    columns = [key for key in examined.corpus.spec.table_columns if f"{key}.text" in store]
    for key, texts in (sample.texts | store.text_columns(columns, sample.rows)).items():
        encoder = examined.vocabulary.encoder(side_of(key))
        found = encoder.rows_with_specials(texts)
        rows.update(sample.rows[found].tolist())
        tokens.update(encoder.special_pattern.findall("\n".join(texts.take(found).to_pylist())))
    if not rows:
        return
    options, ordered = examined.settings.tokenization, np.array(sorted(rows))
    # Whoever adds a token that the corpus holds most likely expects it to count there.
    added = tokens.keys() & {*(options.add_tokens or []), *(options.special_tokens or [])}
    named = ", ".join(token for token, _ in tokens.most_common(_MOST_NAMED))
    yield Finding.of_rows(
        ordered,
        kind="special_tokens",
        what=f"{sample.share_of(ordered)} spell out a special token ({named}), which is encoded "
        "as ordinary text there.",
        remedy="To get the token itself, write it in Corpus(prompt=...), as in "
        "'{context}<sep>{source}', or give it as the corpus's tag.",
        serious=bool(added) or len(rows) > len(sample.rows) / 200,
    )
