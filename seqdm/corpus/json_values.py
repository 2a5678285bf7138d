"""Parse and write JSON values with pydantic's library, which is several times as quick as `json`.

Only `json` takes half a surrogate pair. That does no harm in a column that is not read, and
elsewhere the caller refuses it with its line.
"""

import json
from typing import Any

import pyarrow as pa
from pydantic_core import from_json, to_json


def parse_json(text: bytes) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        return json.loads(text.decode())


def json_cells(column: pa.Array) -> list[bytes]:
    """A column's texts as UTF-8, which the parser would otherwise have to make of them again."""
    return column.cast(pa.large_binary()).to_pylist()


def write_json(value: Any) -> bytes:
    """UTF-8, which Arrow takes as it is. A value that JSON has no type for is written as text."""
    try:
        return to_json(value, fallback=repr)
    except ValueError:
        return json.dumps(value, default=repr).encode()
