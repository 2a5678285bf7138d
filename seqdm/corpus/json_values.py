"""Parse and write JSON values with pydantic's library, which is several times as quick as `json`.

Only `json` takes half a surrogate pair. That does no harm in a column that is not read, and
elsewhere the caller refuses it with its line.
"""

import json
from typing import Any

from pydantic_core import from_json, to_json


def parse_json(text: bytes | str) -> Any:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        return json.loads(text if isinstance(text, str) else text.decode())


def write_json(value: Any) -> str:
    """A value that JSON has no type for is written as text."""
    try:
        return to_json(value, fallback=repr).decode()
    except ValueError:
        return json.dumps(value, default=repr)
