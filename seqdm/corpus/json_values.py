"""Parse and write single JSON values with pydantic-core, several times as quickly as `json`."""

import json
from numbers import Number
from typing import Any

import pyarrow as pa
from pydantic_core import from_json, to_json

KeyPath = tuple[str, ...]  # the keys that lead to a value, from its row's object inwards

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


def as_texts(values: list[Any], takes_objects: bool) -> list[Any]:
    """Return each number as its digits and, if asked, each object or list as its JSON."""

    def as_text(value: Any) -> Any:
        if takes_objects and isinstance(value, dict | list):
            return json.dumps(value, ensure_ascii=False, default=str)
        return str(value) if isinstance(value, Number) else value

    return [value if isinstance(value, str) else as_text(value) for value in values]


def path_to(name: str, value: Any) -> KeyPath:
    """Return the keys that a name such as `refs.refA.ref` stands for in an object, or none."""
    wanted = name.strip().casefold()
    for key, inner in value.items() if isinstance(value, dict) else ():
        folded = key.strip().casefold()
        if wanted == folded:
            return (key,)
        if wanted.startswith(f"{folded}.") and (rest := path_to(wanted[len(folded) + 1 :], inner)):
            return (key, *rest)
    return ()


def values_at(key_path: KeyPath, values: list[Any]) -> list[Any]:
    """Return what each object has at this path, or None. Any other value raises AttributeError."""
    for key in key_path:
        values = [None if value is None else value.get(key) for value in values]
    return values
