"""Encode a chunk of pairs or of conversations under one wording."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.encode.conversations import Conversations, encode_with_spans
from seqdm.encode.wording import Columns, Wording, marked, with_texts
from seqdm.options.prompts import CONTEXT, Field
from seqdm.ragged import Ragged, concatenated
from seqdm.tokenizer.encoders.encoder import Encoder, hidden_name
from seqdm.tokenizer.vocabulary import Vocabulary


class Encoded(NamedTuple):
    sides: dict[str, Ragged]
    truncated: np.ndarray  # (pairs,), True where a text was shortened
    apart: np.ndarray  # (pairs,), True where an answer could not be encoded with its prompt
    spans: Ragged | None = None  # where a conversation's answers start and stop


def encode_pairs(columns: Columns, wording: Wording, vocabulary: Vocabulary) -> Encoded:
    encoded, columns = _encode_whole(columns, wording, vocabulary), dict(columns)
    labels = find_labels(columns, wording) if wording.max_tokens else {}
    while wording.max_tokens:
        lengths = {side: ids.lengths for side, ids in encoded.sides.items()}
        rows, shorter = shortened(columns, labels, lengths, wording, vocabulary)
        if not len(rows):
            break
        columns = {key: with_texts(columns[key], rows, shorter[key]) for key in columns}
        again = _encode_whole(shorter, wording, vocabulary)
        for side, ids in again.sides.items():
            encoded.sides[side] = encoded.sides[side].with_rows(rows, ids)
        encoded.truncated[rows], encoded.apart[rows] = True, again.apart
    return encoded


def encode_conversations(columns: Columns, wording: Wording, vocabulary: Vocabulary) -> Encoded:
    """Training learns every answer. In evaluation, the last follows a prompt like a pair's."""
    encoder = vocabulary.encoder("source")
    conversations = Conversations(columns, wording, encoder)
    truncated, apart = np.zeros((2, len(conversations.rows)), bool)
    if max_tokens := dict(wording.max_tokens).get("source"):
        truncated = conversations.shorten(max_tokens)
    if wording.answers == "all":
        ids, spans = encode_with_spans(conversations, encoder)
        return Encoded(_cut_at_last_answer(ids, spans), truncated, apart, spans)
    prompts = list(map(conversations.prompt, conversations.rows))
    texts = marked(prompts, encoder)
    sides = {"source": encoder.encode(texts)}
    if "target" in columns:
        answers = marked(list(map(conversations.answer, conversations.rows, prompts)), encoder)
        sides["target"], apart = _encode_answers(answers, texts, sides["source"], vocabulary)
    return Encoded(sides, truncated, apart)


def _cut_at_last_answer(ids: Ragged, spans: Ragged) -> dict[str, Ragged]:
    cuts, answered = np.zeros_like(ids.lengths), spans.lengths > 0
    cuts[answered] = spans.values[spans.offsets[1:][answered] - 2]
    return {
        "source": Ragged.gather(ids.values, ids.starts, cuts),
        "target": ids.without_first(cuts),
    }


def _encode_answers(
    answers: pa.Array, prompts: pa.Array, prompt_ids: Ragged, vocabulary: Vocabulary
) -> tuple[Ragged, np.ndarray]:
    """The ids that follow the prompt's when it and the answer are encoded as one text.

    A prompt's ids never depend on the answer. So where a token would span the join, the answer
    is encoded apart. The second result tells where.
    """
    encoder, unk = vocabulary.encoder("target"), vocabulary.unk_id
    whole = encoder.encode(concatenated(prompts, answers))
    apart = ~whole.starts_with(prompt_ids)
    if unk is not None and len(prompt_ids.values):  # one unk may hide a token that spans it
        apart |= prompt_ids.values[prompt_ids.offsets[1:] - 1] == unk
    ids = whole.without_first(np.minimum(prompt_ids.lengths, whole.lengths))
    if len(rows := np.flatnonzero(apart)):
        # After a control token, a text is not taken for the start of a sentence.
        after_token = concatenated(hidden_name(vocabulary.eos_id), answers.take(rows))
        ids = ids.with_rows(rows, encoder.encode(after_token).without_first(1))
    return ids, apart


def _encode_whole(columns: Columns, wording: Wording, vocabulary: Vocabulary) -> Encoded:
    texts = wording.render(columns, vocabulary.encoder("source"))
    answers = texts.pop("target", None) if wording.continued else None
    sides = {side: vocabulary.encoder(side).encode(one) for side, one in texts.items()}
    truncated, apart = np.zeros((2, len(next(iter(texts.values())))), bool)
    if answers is not None:
        prompts, prompt_ids = texts["source"], sides["source"]
        sides["target"], apart = _encode_answers(answers, prompts, prompt_ids, vocabulary)
    return Encoded(sides, truncated, apart)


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
    excess = {
        side: np.maximum(lengths[side] - max_tokens, 0) for side, max_tokens in wording.max_tokens
    }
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
