"""Turn a model's ids back into text."""

import re
from itertools import dropwhile
from typing import Any

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.tokenizer.vocabulary import Vocabulary

_LAST_TAG = re.compile(r"<[^<>]+>(?=\s*$)")


def decode(vocabulary: Vocabulary, rows: Any, side: str) -> list[str]:
    """Return each row's text up to its first stop id, without special tokens and -100."""
    if vocabulary.chat and side == "target":
        return decode_answers(vocabulary, rows)
    return _texts(vocabulary, _until_stop(vocabulary, rows, side), side)


def decode_answers(vocabulary: Vocabulary, rows: Any) -> list[str]:
    """Decode the ids that follow a prompt, without what a template puts around the answer."""
    answers = _until_stop(vocabulary, rows, "target")
    tag_id = vocabulary.encoder("target").specials.get(_opening_tag(vocabulary))
    if tag_id is None:
        return [bare_answer(vocabulary, text) for text in _texts(vocabulary, answers, "target")]
    # Decoding would leave the tag out, so the ids are cut after it.
    answers = [_after_last(tag_id, ids) for ids in answers]
    return [_before_closing(vocabulary, text) for text in _texts(vocabulary, answers, "target")]


def bare_answer(vocabulary: Vocabulary, text: str) -> str:
    """Return an answer that is decoded already, without what a template puts around it."""
    if vocabulary.chat is None:
        return text.lstrip()  # the answer's first token holds the space that ends the prompt
    tag, opening = _opening_tag(vocabulary), vocabulary.chat.markup.opening
    if tag and tag in text:
        return _before_closing(vocabulary, text.rpartition(tag)[2])
    visible = vocabulary.encoder("target").special_pattern.sub("", opening).strip()
    return _before_closing(vocabulary, text.lstrip().removeprefix(visible))


def _after_last(token_id: int, ids: list[int]) -> list[int]:
    if token_id not in ids:
        return ids
    return ids[len(ids) - ids[::-1].index(token_id) :]


def _as_lists(rows: Any) -> list[list[int]]:
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if any(isinstance(row, int | np.integer) for row in rows):
        raise SeqdmError("decode takes rows of ids. For one, use decode([row])[0].")
    return list(map(list, rows))


def _opening_tag(vocabulary: Vocabulary) -> str:
    """Return the tag, such as `</think>`, after which the answer begins, or "" if there is none."""
    match = vocabulary.chat and _LAST_TAG.search(vocabulary.chat.markup.opening)
    return match[0] if match else ""


def _before_closing(vocabulary: Vocabulary, text: str) -> str:
    """Take off the plain text or the space that a template puts before its end of turn."""
    assert vocabulary.chat is not None
    plain = vocabulary.encoder("target").special_pattern.split(vocabulary.chat.markup.closing)[0]
    if mark := plain.strip():
        text = text.rpartition(mark)[0] if mark in text else text
    return text.strip() if plain[:1].isspace() else text.lstrip()


def _until_stop(vocabulary: Vocabulary, rows: Any, side: str) -> list[list[int]]:
    """Cut each row before its first stop id. An eos that only starts the row is no stop."""
    eos, special_ids = vocabulary.eos_id, vocabulary.encoder(side).special_ids
    stop_ids = vocabulary.stop_ids if side == "target" else [eos]
    # BART, M2M100 and fairseq have a bos, and yet start the decoder with eos.
    starts_with_eos = vocabulary.bos_id not in (None, eos) and vocabulary.target_head[0] == eos
    kept = []
    for ids in _as_lists(rows):
        if side == "source":  # a prompt is padded on the left, perhaps with eos
            ids = list(dropwhile(vocabulary.pad_id.__eq__, ids))
        has_leading_eos = len(ids) > 1 and ids[0] == eos and ids[1] != eos
        if has_leading_eos and (starts_with_eos or ids[1] in special_ids):
            ids = [] if ids[1] == vocabulary.pad_id else ids[1:]
        end = min((ids.index(stop) for stop in stop_ids if stop in ids), default=len(ids))
        kept.append(ids[:end])
    return kept


def _texts(vocabulary: Vocabulary, rows: list[list[int]], side: str) -> list[str]:
    encoder = vocabulary.encoder(side)
    kept = [
        [token for token in ids if token >= 0 and token not in encoder.special_ids] for ids in rows
    ]
    if vocabulary.delimiter is None:
        return encoder.decode(kept)
    words = (encoder.decode([[token] for token in ids]) for ids in kept)
    return [vocabulary.delimiter.join(filter(None, row)) for row in words]
