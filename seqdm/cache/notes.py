"""What earlier runs found out, such as a file's digest or a corpus's findings."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqdm.cache.records import read_record, write_record
from seqdm.hashing import digest_value


@dataclass(frozen=True)
class Notes:
    """Notes only save work, so a read-only cache goes without new ones."""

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
