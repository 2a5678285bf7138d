"""Small versioned JSON files in the cache, each written whole or not at all."""

import contextlib
import json
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqdm.errors import SeqdmError
from seqdm.hashing import digest_value

FORMAT = 1


@dataclass(frozen=True)
class Notes:
    """What earlier runs found out. Notes only save work, so a read-only cache goes without."""

    folder: Path
    # Whether a note may stand in for an absent input. The shared default cache may know the same
    # relative path from another project, so its notes may not.
    stand_in: bool

    def recall(self, key: Any) -> Any:
        record = read_record(self._path(key))
        return record and record["value"]

    def remember(self, key: Any, value: Any) -> None:
        if self.recall(key) != value:
            with contextlib.suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                write_record(self._path(key), {"value": value})

    def digest(self, key: Any, stamp: Any, compute: Callable[[], str]) -> str:
        """The noted digest, computed again only if `stamp` has changed."""
        known = self.recall(key)
        if known is None or known["stamp"] != stamp:
            known = {"stamp": stamp, "digest": compute()}
            self.remember(key, known)
        return known["digest"]

    def _path(self, key: Any) -> Path:
        return self.folder / f"{digest_value(key)}.json"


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
