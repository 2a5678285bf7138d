"""Small versioned JSON files in the cache, each written whole or not at all."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from seqdm.errors import SeqdmError

FORMAT = 1


def read_record(path: Path) -> dict[str, Any] | None:
    """A versioned JSON file, or None if it is absent or damaged."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format"])
    except PermissionError:
        raise SeqdmError(f"Cannot read {path}. Allow it, or choose another cache_dir.") from None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if version > FORMAT:
        raise SeqdmError(
            f"{path} has format version {version}, from a newer seqdm; this one reads up to "
            f"{FORMAT}. Upgrade seqdm or choose another cache_dir. Nothing was deleted."
        )
    return record


def write_record(path: Path, record: dict[str, Any]) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        write_durably(temporary, json.dumps({"format": FORMAT, **record}, indent=1).encode())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
