"""Put conversations through a chat template, one at a time."""

from typing import NoReturn

import numpy as np

from seqdm.corpus.conversations import INSTRUCTING, Conversation, last_answer
from seqdm.corpus.json_values import json_cells, parse_json
from seqdm.corpus.split_corpus import MESSAGES
from seqdm.prepared.wording import Columns, Wording, marked
from seqdm.tokenization.chat import RefusedError
from seqdm.tokenization.encoders.encoder import Encoder
from seqdm.tokenization.guarding import guarded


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

    def shorten(self, room: int) -> np.ndarray:
        """Take early exchanges away until each prompt fits. Gives True where any were taken."""
        truncated, rows = np.zeros(len(self.rows), bool), self.rows
        while rows:
            prompts = marked(list(map(self.prompt, rows)), self._encoder)
            too_long = np.array(rows)[self._encoder.encode(prompts).lengths > room]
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
