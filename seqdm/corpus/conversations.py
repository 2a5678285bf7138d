"""Read a column of conversations, and take each one's last exchange as its source and target."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from seqdm.corpus.chunk import Chunk, bad_row_error
from seqdm.corpus.documents import LINE_END
from seqdm.corpus.json_values import json_cells, parse_json, write_json
from seqdm.errors import SeqdmError
from seqdm.options.spec import MESSAGES, CorpusSpec, lines_key

Conversation = list[dict[str, Any]]
INSTRUCTING = ("system", "developer")
_ROLES = (*INSTRUCTING, "user", "assistant", "tool")
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_one_column(corpus: CorpusSpec) -> CorpusSpec:
    """The corpus as a reader sees it: one-sided text, whose cells are conversations as JSON."""
    return replace(corpus, source_lang=None, target_column=corpus.messages)


def as_json(cell: Any) -> str | bytes | None:
    """A table's cell as text. One that is text already may hold JSON, as in a CSV file."""
    return cell if isinstance(cell, str | None) else write_json(cell)


def with_turns(chunk: Chunk, corpus: CorpusSpec) -> Chunk:
    """Parse the cells that a reader gave. The checks and the scores go by the last exchange."""
    malformed = np.zeros(len(chunk), bool) if chunk.malformed is None else chunk.malformed.copy()
    keys = [*corpus.langs, MESSAGES, lines_key("source")]
    texts: dict[str, list[str | bytes]] = {key: [] for key in keys}
    # Only texts are kept, since many live lists and dicts would keep the garbage collector busy.
    for row, cell in enumerate(json_cells(chunk.columns["target"])):
        try:
            turns = [] if malformed[row] else _parsed(cell, corpus.split)
        except (ValueError, RecursionError) as error:
            problem = f"{chunk.place(row)}: the conversation {error}"
            if corpus.split != "train":
                raise SeqdmError(f"{problem}. Mend it.") from None
            if corpus.bad_rows == "error":
                raise bad_row_error(problem, "Mend it") from None
            turns, malformed[row] = [], True
        for side, text in zip(corpus.langs, _last_exchange(turns), strict=False):
            texts[side].append(text)
        texts[MESSAGES].append(write_json(turns))
        texts[lines_key("source")].append(_all_turns(turns))
    others = {key: column for key, column in chunk.columns.items() if key != "target"}
    return replace(chunk, columns=others | Chunk.of_texts(texts).columns, malformed=malformed)


def last_answer(conversation: Conversation) -> int:
    """The place of the assistant's last turn or, without any, the place after all turns."""
    for at in reversed(range(len(conversation))):
        if conversation[at]["role"] == "assistant":
            return at
    return len(conversation)


def _parsed(cell: bytes, split: str) -> Conversation:
    try:
        turns = parse_json(cell or b"[]")
    except json.JSONDecodeError:
        turns = cell.decode()
    if not isinstance(turns, list):
        raise ValueError(f"must be a list of turns, and is {turns!r:.60}")
    # The cell is valid UTF-8, so a surrogate can stand in it only as an escape.
    has_escapes = b"\\ud" in cell or b"\\uD" in cell
    for number, turn in enumerate(turns, 1):
        if isinstance(turn, dict) and turn.get("tool_calls") and turn.get("content") is None:
            turn["content"] = ""
        if not isinstance(turn, dict) or not isinstance(turn.get("content"), str):
            raise ValueError(f"needs a `role` and text as `content` in turn {number}: {turn!r:.80}")
        if turn.get("role") not in _ROLES:
            role = turn.get("role")
            raise ValueError(f"has the role {role!r:.30} in turn {number}, and none of {_ROLES}")
        if has_escapes and _SURROGATE.search(json.dumps(turn, ensure_ascii=False)):
            raise ValueError(f"has half a surrogate pair in turn {number}")
    is_answered = bool(turns) and turns[-1]["role"] == "assistant"
    if split in ("val", "test") and not is_answered:
        raise ValueError("must end with the assistant's turn, which is its reference")
    if split == "predict":  # which goes on from all but a reference, and ends with an empty one
        if not (turns := turns[:-1] if is_answered else turns):
            raise ValueError("has no turn to answer")
        turns.append({"role": "assistant", "content": ""})
    if b"null" not in cell:
        return turns
    # A typed table gives each turn the keys of all, with null where it has none.
    return [{key: value for key, value in turn.items() if value is not None} for turn in turns]


def _last_exchange(conversation: Conversation) -> tuple[str, str]:
    at = last_answer(conversation)
    return _text_at(conversation, at - 1), _text_at(conversation, at)


def _text_at(conversation: Conversation, at: int) -> str:
    """A turn that only calls a tool has that call as its text, and a missing turn has none."""
    if not 0 <= at < len(conversation):
        return ""
    turn = conversation[at]
    return turn["content"] or (json.dumps(turn["tool_calls"]) if turn.get("tool_calls") else "")


def _all_turns(conversation: Conversation) -> str:
    """The texts in which leaks are looked for."""
    turns = (turn for turn in conversation if turn["role"] not in INSTRUCTING)
    return LINE_END.join(turn["content"].replace(LINE_END, " ") for turn in turns)
