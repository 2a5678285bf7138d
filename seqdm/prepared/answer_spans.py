"""Render training's conversations whole, and find where their answers start and stop.

Conversations with the same roles are rendered once, with stand-ins for their messages.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.conversations import Conversation
from seqdm.prepared.conversations import Conversations
from seqdm.prepared.wording import marked
from seqdm.ragged import Ragged, bytes_and_offsets, concatenated, places_in_rows, stack
from seqdm.tokenization.chat import RefusedError
from seqdm.tokenization.encoders.encoder import Encoder
from seqdm.tokenization.guarding import BREAK

# A message's stand-in is these digits and the number of its turn.
_STAND_IN, _STAND_INS = "8516372094{:06}", re.compile(r"8516372094(\d{6})")
# With fewer conversations of the same roles, rendering each is quicker.
_LEAST_ALIKE = 8


class _Rendered(NamedTuple):
    rows: np.ndarray
    texts: pa.Array  # as they are encoded
    bounds: Ragged  # the bytes at which each answer starts and stops


def encode_with_spans(conversations: Conversations, encoder: Encoder) -> tuple[Ragged, Ragged]:
    """Each conversation's ids, and the bounds of its answers among them."""
    parts = list(_by_stand_ins(conversations, encoder))
    done = np.concatenate([np.zeros(0, np.int64), *(part.rows for part in parts)])
    parts.append(_one_by_one(conversations, np.setdiff1d(conversations.rows, done), encoder))
    order = np.concatenate([part.rows for part in parts]).argsort()
    texts = pa.concat_arrays([part.texts for part in parts]).take(order)
    ids, bounds = encoder.encode(texts), stack([part.bounds for part in parts]).take(order)
    return ids, _in_tokens(bounds, encoder.byte_starts(texts, ids), texts)


def _one_by_one(conversations: Conversations, rows: np.ndarray, encoder: Encoder) -> _Rendered:
    wholes, bounds = [], []
    for row in rows.tolist():
        whole, places = conversations.with_answers(conversations.turns(row))
        before = marked([whole[:place] for place in places], encoder)
        wholes.append(whole)
        bounds.append(pc.binary_length(before).to_pylist())
    return _Rendered(rows, marked(wholes, encoder), Ragged.from_lists(bounds, np.int64))


def _by_stand_ins(conversations: Conversations, encoder: Encoder) -> Iterator[_Rendered]:
    """Those conversations whose messages the template only copies."""
    alike = defaultdict(list)
    for row, turns in enumerate(conversations.raw_turns):
        if sum(map(len, turns)) == 2 * len(turns):  # each turn is only a role and its content
            alike[tuple([turn["role"] for turn in turns])].append(row)
    for roles, rows in alike.items():
        if len(rows) < _LEAST_ALIKE or "assistant" not in roles:
            continue
        turns = [{"role": role, "content": _STAND_IN.format(at)} for at, role in enumerate(roles)]
        sensitivity = conversations.chat.sensitivity(turns)
        stretches = None if sensitivity.always_renders else _stretches(conversations, turns)
        if not stretches:
            continue
        same = [conversations.raw_turns[row] for row in rows]
        messages = [
            pa.array([one[at]["content"] for one in same], pa.large_string())
            for at in range(len(roles))
        ]
        texts, bounds = _filled(stretches, messages, encoder)
        copied = ~np.any(list(map(sensitivity.affects, messages)), axis=0)
        copied &= ~np.asarray(pc.match_substring(texts, BREAK))
        copied[encoder.rows_with_specials(texts)] = False
        kept = np.flatnonzero(copied)
        yield _Rendered(np.array(rows)[kept], texts.take(kept), bounds.take(kept))


def _stretches(conversations: Conversations, stand_ins: Conversation) -> list[str] | None:
    """The rendered text, cut wherever an answer starts or stops.

    It is None unless every message stands in it exactly once, and the answers are in order.
    """
    try:
        whole, places = conversations.with_answers(stand_ins)
    except RefusedError:  # which is raised again for a real row
        return None
    stretches = [whole[start:stop] for start, stop in pairwise([0, *places, len(whole)])]
    found = [number for stretch in stretches for number in _STAND_INS.findall(stretch)]
    is_usual = places == sorted(places) and len(found) == len(set(found)) == len(stand_ins)
    return stretches if is_usual else None


def _filled(
    stretches: list[str], messages: list[pa.Array], encoder: Encoder
) -> tuple[pa.Array, Ragged]:
    """The texts with these messages for the stand-ins, and the bytes at which they were cut."""
    pieces: list[pa.Array | str] = []
    size, ends = np.zeros(len(messages[0]), np.int64), []
    for stretch in stretches:
        for at, part in enumerate(_STAND_INS.split(stretch)):
            if at % 2:
                pieces.append(messages[int(part)])
                size = size + np.asarray(pc.binary_length(pieces[-1]))
            else:
                pieces.append(literal := encoder.with_control_tokens(part))
                size = size + len(literal.encode())
        ends.append(size)
    bounds = np.stack(ends[:-1], axis=1)
    return concatenated(*pieces), Ragged(bounds.ravel(), np.full(len(size), bounds.shape[1]))


def _in_tokens(bounds: Ragged, starts: Ragged, texts: pa.Array) -> Ragged:
    """Count each answer's start and stop in tokens. A token that is partly in it has a label."""
    # All rows are searched at once, with a byte between any two.
    firsts = bytes_and_offsets(texts)[1][:-1] + np.arange(len(texts))
    tokens = np.append(starts.values + np.repeat(firsts, starts.lengths), -1)
    wanted = bounds.values + np.repeat(firsts, bounds.lengths)
    found = np.searchsorted(tokens[:-1], wanted)
    is_start = places_in_rows(bounds.lengths) % 2 == 0
    places = (
        found - np.repeat(starts.starts, bounds.lengths) - (is_start & (tokens[found] != wanted))
    )
    # A row's first token is never a label.
    places = np.where(is_start, np.maximum(places, 1), places)
    return Ragged(places.astype(np.uint32), bounds.lengths)
