"""Encode a chunk of pairs or of conversations under one wording."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.prepared.answer_spans import encode_with_spans
from seqdm.prepared.conversations import Conversations
from seqdm.prepared.truncation import find_labels, shortened
from seqdm.prepared.wording import Columns, Wording, marked, with_texts
from seqdm.ragged import Ragged, concatenated
from seqdm.tokenization.encoders.encoder import hidden_name
from seqdm.tokenization.vocabulary import Vocabulary


class Encoded(NamedTuple):
    sides: dict[str, Ragged]
    truncated: np.ndarray  # (pairs,), True where a text was shortened
    apart: np.ndarray  # (pairs,), True where an answer could not be encoded with its prompt
    spans: Ragged | None = None  # where a conversation's answers start and stop


def encode_pairs(columns: Columns, wording: Wording, vocabulary: Vocabulary) -> Encoded:
    encoded, columns = _encode_whole(columns, wording, vocabulary), dict(columns)
    labels = find_labels(columns, wording) if wording.room else {}
    while wording.room:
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
    if room := dict(wording.room).get("source"):
        truncated = conversations.shorten(room)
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
