"""Put conversations through a chat template, one at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.conversations import INSTRUCTING, Conversation, last_answer
from seqdm.corpus.json_values import json_cells, parse_json
from seqdm.encode.wording import Columns, Wording, marked
from seqdm.options.spec import MESSAGES
from seqdm.ragged import Ragged, bytes_and_offsets, concatenated, places_in_rows, stack
from seqdm.tokenizer.chat import BREAK, RefusedError, guarded
from seqdm.tokenizer.encoders.encoder import Encoder


class Conversations:
    """Some conversations under one wording. A row is the number of one of them."""

    def __init__(self, columns: Columns, wording: Wording, encoder: Encoder) -> None:
        assert wording.chat
        self._wording, self.chat, self._encoder = wording, wording.chat, encoder
        # The corpus's own turns, after the settings' system message if they have none.
        self.raw_turns: list[Conversation] = list(map(parse_json, json_cells(columns[MESSAGES])))
        self.rows = list(range(len(self.raw_turns)))
        self._given_system: set[int] = set()
        if wording.system is not None:
            systems = wording.system_messages(columns, encoder)
            for row, turns in enumerate(self.raw_turns):
                if turns and turns[0]["role"] not in INSTRUCTING:
                    turns.insert(0, {"role": "system", "content": systems[row]})
                    self._given_system.add(row)

    def turns(self, row: int) -> Conversation:
        """Its turns, with the special tokens that the corpus spells out kept as text."""
        first = int(row in self._given_system)
        return self.raw_turns[row][:first] + guarded(self.raw_turns[row][first:], self._encoder)

    def shorten(self, max_tokens: int) -> np.ndarray:
        """Take early exchanges away until each prompt fits. Gives True where any were taken."""
        truncated, rows = np.zeros(len(self.rows), bool), self.rows
        while rows:
            prompts = marked(list(map(self.prompt, rows)), self._encoder)
            too_long = np.array(rows)[self._encoder.encode(prompts).lengths > max_tokens]
            rows = [row for row in too_long.tolist() if self._drop_first_exchange(row)]
            truncated[rows] = True
        return truncated

    def prompt(self, row: int) -> str:
        """The prompt for generating its last answer."""
        turns = self.turns(row)
        return self._wording.as_prompt(self._render(turns[: last_answer(turns)], asks=True))

    def answer(self, row: int, prompt: str) -> str:
        """What follows that prompt, in a conversation that is cut after its last answer."""
        turns = self.turns(row)[: last_answer(self.raw_turns[row]) + 1]
        whole = self._render(turns, asks=False)
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        return self._wording.as_answer(turns[-1]["content"])

    def with_answers(self, turns: Conversation) -> tuple[str, list[int]]:
        """The whole text of these turns, and where each answer starts and stops in it."""
        space = self._wording.answer_space
        if not (places := [at for at, turn in enumerate(turns) if turn["role"] == "assistant"]):
            return "", []
        whole = self._render(turns, asks=False)
        try:
            spans = [self.chat.answer_span(turns, at, whole, space) for at in places]
        except ValueError as error:
            _refuse(error)
        return whole, [bound for span in spans for bound in (span.start, span.stop)]

    def _drop_first_exchange(self, row: int) -> bool:
        """The system message stays, and so does all from the last question on."""
        turns = self.raw_turns[row]
        questions = [at for at in range(last_answer(turns)) if turns[at]["role"] == "user"]
        if len(questions) < 2:
            return False
        kept = [turn for turn in turns[: questions[1]] if turn["role"] in INSTRUCTING]
        self.raw_turns[row] = kept + turns[questions[1] :]
        return True

    def _render(self, turns: Conversation, *, asks: bool) -> str:
        try:
            text = self.chat.render_turns(turns, add_generation_prompt=asks) if turns else ""
        except ValueError as error:
            _refuse(error)
        for turn in turns:
            if turn["role"] in INSTRUCTING and turn["content"].strip() not in text:
                _refuse(f"it leaves out the turn with the role {turn['role']!r}")
        return text


def _refuse(reason: object) -> NoReturn:
    raise RefusedError(
        f"The chat template fails on the conversation: {reason}. Mend its turns, or remove it."
    ) from None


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
