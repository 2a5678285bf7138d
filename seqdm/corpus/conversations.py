"""Parse a column of conversations, and take each one's last exchange as its source and target."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from seqdm.corpus.chunk import Chunk, bad_row_error
from seqdm.corpus.documents import LINE_END
from seqdm.corpus.json_values import json_cells, json_problem, parse_json
from seqdm.errors import SeqdmError
from seqdm.options.spec import MESSAGES, CorpusSpec, lines_key

Conversation = list[dict[str, Any]]
INSTRUCTING = ("system", "developer")  # the roles that instruct the model, and take no part
_ROLES = (*INSTRUCTING, "user", "assistant", "tool")


def with_turns(chunk: Chunk, spec: CorpusSpec) -> Chunk:
    """Parse the conversations, which a reader gives as JSON in the column `target`.

    The result has each conversation in a uniform layout, and its last exchange as the two sides,
    which the checks and the scores go by.
    """
    malformed = np.zeros(len(chunk), bool) if chunk.malformed is None else chunk.malformed.copy()
    turns_key = lines_key("source")
    texts: dict[str, list[str | bytes]] = {key: [] for key in [*spec.langs, MESSAGES, turns_key]}
    # Only texts are kept, since many live lists and dicts would keep the garbage collector busy.
    for row, cell in enumerate(json_cells(chunk.columns["target"])):
        try:
            turns = [] if malformed[row] else _parse_conversation(cell, spec.split)
        except ValueError as error:
            problem = f"{chunk.place(row)}: the conversation {error}"
            if spec.split != "train":
                raise SeqdmError(f"{problem}. Mend it.") from None
            if spec.bad_rows == "error":
                raise bad_row_error(problem, "Mend it") from None
            turns, malformed[row] = [], True
        for side, text in zip(spec.langs, _last_exchange(turns), strict=False):
            texts[side].append(text)
        texts[MESSAGES].append(to_json(turns))
        texts[turns_key].append(_spoken_turns(turns))
    other_columns = {key: column for key, column in chunk.columns.items() if key != "target"}
    columns = other_columns | Chunk.of_texts(texts).columns
    return replace(chunk, columns=columns, malformed=malformed)


def last_answer(conversation: Conversation) -> int:
    """Return the index of the assistant's last turn or, without any, the number of turns."""
    for index in reversed(range(len(conversation))):
        if conversation[index]["role"] == "assistant":
            return index
    return len(conversation)


def _parse_conversation(cell: bytes, split: str) -> Conversation:
    """Return a cell's turns. A ValueError's text goes on from "the conversation"."""
    try:
        turns = parse_json(cell or b"[]")
    except ValueError as error:
        raise ValueError(
            f"must be a list of turns, and is {cell.decode()!r:.60} "
            f"(not valid JSON: {json_problem(error)})"
        ) from None
    if not isinstance(turns, list):
        raise ValueError(f"must be a list of turns, and is {turns!r:.60}")
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, dict) and turn.get("tool_calls") and turn.get("content") is None:
            turn["content"] = ""
        if not isinstance(turn, dict) or not isinstance(turn.get("content"), str):
            raise ValueError(f"needs a `role` and text as `content` in turn {number}: {turn!r:.80}")
        if (role := turn.get("role")) not in _ROLES:
            raise ValueError(f"has the role {role!r:.30} in turn {number}, and none of {_ROLES}")

    is_answered = bool(turns) and turns[-1]["role"] == "assistant"
    if split in ("val", "test") and not is_answered:
        raise ValueError("must end with the assistant's turn, which is its reference")
    if split == "predict":  # an empty answer takes the place of any reference
        if is_answered:
            turns.pop()
        if not turns:
            raise ValueError("has no turn to answer")
        turns.append({"role": "assistant", "content": ""})
    if b"null" not in cell:
        return turns
    # A typed table gives each turn the keys of all, with null where it has none.
    return [{key: value for key, value in turn.items() if value is not None} for turn in turns]


def _last_exchange(conversation: Conversation) -> tuple[str, str]:
    answer = last_answer(conversation)
    return _text_of_turn(conversation, answer - 1), _text_of_turn(conversation, answer)


def _text_of_turn(conversation: Conversation, index: int) -> str:
    """Return a turn's content, or its tool calls if it has no other. A missing turn has no text."""
    if not 0 <= index < len(conversation):
        return ""
    turn = conversation[index]
    if not turn["content"] and turn.get("tool_calls"):
        return json.dumps(turn["tool_calls"])
    return turn["content"]


def _spoken_turns(conversation: Conversation) -> str:
    """Return the texts in which leaks are looked for, with LINE_END between them."""
    turns = (turn for turn in conversation if turn["role"] not in INSTRUCTING)
    return LINE_END.join(turn["content"].replace(LINE_END, " ") for turn in turns)
