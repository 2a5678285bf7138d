"""Shorten the texts inside a prompt until its rows fit. The prompt's literal text stays whole."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.prompts import CONTEXT, Field
from seqdm.prepared.wording import Columns, Wording
from seqdm.tokenization.encoders.encoder import Encoder
from seqdm.tokenization.vocabulary import Vocabulary

_LABEL = r"^[\pL\pN_-]{1,24}$"


def find_labels(columns: Columns, wording: Wording) -> dict[str, np.ndarray]:
    """For each of the prompt's columns, True where it is one short word, such as a domain.

    The context is running text, however short it is.
    """
    keys = (
        field.key for field in wording.columns if not (wording.has_context and field == CONTEXT)
    )
    return {key: np.asarray(pc.match_substring_regex(columns[key], _LABEL)) for key in keys}


def shortened(
    columns: Columns,
    labels: dict[str, np.ndarray],
    lengths: dict[str, np.ndarray],
    wording: Wording,
    vocabulary: Vocabulary,
) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """The rows that are too long and can lose some text, and their columns without that text.

    The prompt's columns give way first, each from its start, unless it is one of the `labels`.
    Then the side's own text does, from its end. Tokens may join in another way afterwards, so the
    caller must measure the rows again.
    """
    excess = {side: np.maximum(lengths[side] - room, 0) for side, room in wording.room}
    rows = np.flatnonzero(np.any(list(excess.values()), axis=0))
    texts = {key: column.take(rows).to_pylist() for key, column in columns.items()}
    changed = np.zeros(len(rows), bool)
    for side in excess:
        to_lose, encoder = excess[side][rows], vocabulary.encoder(side)
        for field in [*wording.columns, Field(side)] if side == "source" else [Field(side)]:
            times = wording.parts(side).count(field)
            counts = -(-to_lose // times)
            if field.key in labels:
                counts[labels[field.key][rows]] = 0
            lost = _cut(texts[field.key], counts, encoder, from_start=bool(field.column))
            to_lose = np.maximum(to_lose - lost * times, 0)
            changed |= lost > 0
    arrays = {
        key: pa.array(values, pa.large_string()).filter(changed) for key, values in texts.items()
    }
    return rows[changed], arrays


def _cut(texts: list[str], counts: np.ndarray, encoder: Encoder, *, from_start: bool) -> np.ndarray:
    """Take up to that many tokens off each text, in place. Returns how many each has lost."""
    rows, lost = np.flatnonzero(counts).tolist(), np.zeros_like(counts)
    for row, starts in zip(rows, encoder.token_starts([texts[row] for row in rows]), strict=True):
        text = texts[row]
        if from_start:
            count = min(counts[row], len(starts))
            # The tokens of one character all start with it, so go on to the next character.
            later = (start for start in starts[count:] if start > starts[count - 1])
            shorter = text[next(later, len(text)) :].lstrip()
        else:
            count = min(counts[row], len(starts) - 1)
            shorter = text[: starts[-count]].rstrip() if count > 0 else text
        if len(shorter) < len(text) and (shorter or from_start):  # a side never becomes empty
            texts[row], lost[row] = shorter, max(count, 1)
    return lost
