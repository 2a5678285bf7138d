"""Parse and write single JSON values with pydantic-core, several times as quickly as `json`."""

import json
from typing import Any

import pyarrow as pa
from pydantic_core import from_json, to_json

# The parser's words for what a user would not recognize by them.
_PLAIN_WORDS = {
    "recursion limit exceeded": "it is nested too deeply",
    "lone leading surrogate in hex escape": "it has half a surrogate pair",
    "unexpected end of hex escape": "it has half a surrogate pair",
}


def parse_json(text: bytes) -> Any:
    """Return the value of a JSON text. Raises a ValueError, which `json_problem` describes."""
    return from_json(text, cache_strings="keys")


def json_problem(error: ValueError) -> str:
    """Return why `parse_json` failed, without its line number, which is not that of the file."""
    problem = str(error).partition(" at line ")[0]
    return _PLAIN_WORDS.get(problem, problem)


def json_cells(column: pa.Array) -> list[bytes]:
    """Return a column's texts as UTF-8, which the parser would otherwise have to encode again."""
    return column.cast(pa.large_binary()).to_pylist()


def as_json(cell: Any) -> str | bytes | None:
    """Return a table's cell as JSON. One that is text stays, since it may hold JSON already."""
    if isinstance(cell, str | None):
        return cell
    try:
        return to_json(cell, fallback=repr)
    except ValueError:
        # Half a surrogate pair has no UTF-8. As an escape it is refused later, with its row.
        return json.dumps(cell, default=repr)
