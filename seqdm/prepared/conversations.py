"""Put whole conversations through a chat template, and find the answers in them."""

import json
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from seqdm.corpus.conversations import INSTRUCTING, Conversation, last_answer
from seqdm.corpus.split_corpus import MESSAGES
from seqdm.prepared.wording import Columns, Wording, as_text, marked
from seqdm.ragged import Ragged
from seqdm.tokenization.encoders.encoder import Encoder


class RefusedError(Exception):
    """The chat template does not take a conversation. The arguments are its row and the reason."""


class TrainingRows(NamedTuple):
    source: Ragged  # all that comes before the last answer
    target: Ragged
    spans: Ragged  # where each answer's tokens start and stop, counted through both


class Conversations:
    """Some conversations under one wording. A row is the number of one of them."""

    def __init__(self, columns: Columns, wording: Wording, encoder: Encoder) -> None:
        assert wording.chat
        self._wording, self._chat, self._encoder = wording, wording.chat, encoder
        self._conversations: list[Conversation] = []
        systems = wording.system_messages(columns, encoder)
        for cell, system in zip(columns[MESSAGES].to_pylist(), systems, strict=True):
            turns = _guarded(json.loads(cell), encoder)
            if wording.system is not None and turns and turns[0]["role"] not in INSTRUCTING:
                turns.insert(0, {"role": "system", "content": system})
            self._conversations.append(turns)

    def shorten(self, room: int) -> np.ndarray:
        """Take early exchanges away until each prompt fits. Gives True where any were taken."""
        truncated, rows = np.zeros(len(self._conversations), bool), self._rows
        while rows:
            prompts = marked(list(map(self.prompt, rows)), self._encoder)
            too_long = np.array(rows)[self._encoder.encode(prompts).lengths > room]
            rows = [row for row in too_long.tolist() if self._drop_first_exchange(row)]
            truncated[rows] = True
        return truncated

    def prompt(self, row: int) -> str:
        """The prompt for generating its last answer."""
        turns = self._conversations[row]
        return self._wording.as_prompt(self._render(row, turns[: last_answer(turns)], asks=True))

    def answer(self, row: int, prompt: str) -> str:
        """What follows that prompt, in a conversation that is cut after its last answer."""
        turns = self._conversations[row][: last_answer(self._conversations[row]) + 1]
        whole = self._render(row, turns, asks=False)
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        return self._wording.as_answer(turns[-1]["content"])

    def for_training(self) -> TrainingRows:
        """Each whole conversation's ids. One without an answer gets none."""
        wholes, bounds = zip(*map(self._with_answers, self._rows), strict=True)
        texts = marked(list(wholes), self._encoder)
        ids, starts = self._encoder.encode(texts), self._encoder.token_starts(texts.to_pylist())
        spans = list(map(_in_tokens, bounds, starts))
        cuts = np.array([one[-2] if one else 0 for one in spans], np.int64)
        source = Ragged.gather(ids.values, ids.starts, cuts)
        return TrainingRows(source, ids.without_first(cuts), Ragged.from_lists(spans))

    @property
    def _rows(self) -> list[int]:
        return list(range(len(self._conversations)))

    def _with_answers(self, row: int) -> tuple[str, list[int]]:
        """The whole text, and where each answer starts and stops once that is marked."""
        turns, space = self._conversations[row], self._wording.answer_space
        if not (places := [at for at, turn in enumerate(turns) if turn["role"] == "assistant"]):
            return "", []
        whole = self._render(row, turns, asks=False)
        try:
            spans = [self._chat.answer_span(turns, at, whole, space) for at in places]
        except ValueError as error:
            raise RefusedError(row, error) from None
        before = [whole[:bound] for span in spans for bound in (span.start, span.stop)]
        return whole, list(map(len, marked(before, self._encoder).to_pylist()))

    def _drop_first_exchange(self, row: int) -> bool:
        """The system message stays, and so does all from the last question on."""
        turns = self._conversations[row]
        questions = [at for at in range(last_answer(turns)) if turns[at]["role"] == "user"]
        if len(questions) < 2:
            return False
        kept = [turn for turn in turns[: questions[1]] if turn["role"] in INSTRUCTING]
        self._conversations[row] = kept + turns[questions[1] :]
        return True

    def _render(self, row: int, turns: Conversation, *, asks: bool) -> str:
        try:
            text = self._chat.render_turns(turns, add_generation_prompt=asks) if turns else ""
        except ValueError as error:
            raise RefusedError(row, error) from None
        for turn in turns:
            if turn["role"] in INSTRUCTING and turn["content"].strip() not in text:
                raise RefusedError(row, f"it leaves out the turn with the role {turn['role']!r}")
        return text


def _guarded(value: Any, encoder: Encoder) -> Any:
    """A conversation or any part of it, with the special tokens in its strings kept as text."""
    if isinstance(value, dict):
        return {key: _guarded(item, encoder) for key, item in value.items()}
    if isinstance(value, list):
        return [_guarded(item, encoder) for item in value]
    return as_text(value, encoder) if isinstance(value, str) else value


def _in_tokens(bounds: list[int], starts: list[int]) -> list[int]:
    """Count each answer's start and stop in tokens. A token that is partly in it has a label."""
    places = [bisect_left(starts, bound) for bound in bounds]
    for at in range(0, len(bounds), 2):
        if bounds[at] not in starts[places[at] : places[at] + 1]:
            places[at] -= 1
        places[at] = max(places[at], 1)  # a row's first token is never a label
    return places
