"""Read one prepared corpus. docs/cache.md describes the files."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.hashing import digest_value
from seqdm.prepared.cache import Entry

EMPTY, MALFORMED = 1, 2
# How many pairs are examined at a time, so that temporary arrays stay small.
BLOCK_PAIRS = 1 << 18


class Store:
    def __init__(self, entry: Entry, arrays: dict[str, np.ndarray] | None = None) -> None:
        self.entry = entry
        self.sides: list[str] = entry.manifest["sides"]
        # All at once, since a map outlives its file and so a run outlives `seqdm cache remove`.
        self._arrays = arrays or {name: self._map(name) for name in entry.manifest["dtypes"]}

    def __len__(self) -> int:
        return self.entry.manifest["pairs"]

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker maps the files again, and receives a copy only if they are gone.
        return Store, (self.entry, None if self.entry.folder.exists() else self._arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def _map(self, name: str) -> np.ndarray:
        # Unlike NumPy's map, Arrow's keeps no file open, and a run may have thousands.
        with pa.memory_map(str(self.entry.folder / name)) as file:
            return np.frombuffer(file.read_buffer(), self.entry.manifest["dtypes"][name])

    @cached_property
    def fingerprint(self) -> str:
        """Of the ids alone, so the same text gives the same value from any file or format."""
        kinds = (".ids", ".offsets", ".factors")
        files = self.entry.manifest["files"].items()
        return digest_value({name: file for name, file in files if name.endswith(kinds)})

    @cached_property
    def checksum(self) -> str:
        """Of all its files."""
        return digest_value(self.entry.manifest["files"])

    def blocks(self) -> list[slice]:
        starts = range(0, len(self), BLOCK_PAIRS)
        return [slice(start, min(start + BLOCK_PAIRS, len(self))) for start in starts]

    def lengths(self, side: str, block: slice) -> np.ndarray:
        if side not in self.sides:
            return np.zeros(block.stop - block.start, np.int64)
        return np.diff(self[f"{side}.offsets"][block.start : block.stop + 1])

    def ids(self, side: str, row: int) -> np.ndarray:
        start, stop = self[f"{side}.offsets"][row : row + 2]
        return self[f"{side}.ids"][start:stop]

    def texts(self, key: str, rows: np.ndarray | None = None) -> list[str]:
        """The raw text, which is kept for evaluation and for augmentation."""
        data, ends = self[f"{key}.text"].data, self[f"{key}.text_ends"]
        rows = np.arange(len(self)) if rows is None else rows
        bounds = zip((ends[rows - 1] * (rows > 0)).tolist(), ends[rows].tolist(), strict=True)
        return [str(data[start:end], "utf-8") for start, end in bounds]

    @cached_property
    def extras(self) -> np.ndarray:
        """(pairs, extra columns)"""
        return self["extras"].reshape(len(self), -1)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """Each row's 0-based number in its input, which differs in a held-out split."""
        return self["numbers"][rows] if "numbers" in self else rows

    def places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's file number and 1-based line."""
        first_rows, files, lines = self["places"].reshape(-1, 3).T
        run = np.searchsorted(first_rows, rows, "right") - 1
        return files[run], lines[run] + rows - first_rows[run]
