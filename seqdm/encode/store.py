"""Read one prepared corpus. docs/cache.md describes the files."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.hashing import digest_array, digest_value
from seqdm.storage.cache import Entry

EMPTY, MALFORMED = 1, 2
# The column that has, for a conversation, where each answer starts and stops. A pair has nothing.
SPANS = "target.spans"
# In the manifest. A text's digest covers its bytes and options, but not the rules of reading.
READER = 3
# How many pairs are examined at a time, so that temporary arrays stay small.
BLOCK_PAIRS = 1 << 18


class StorePart(NamedTuple):
    """One side of a store."""

    store: "Store"
    side: str


class Store:
    def __init__(self, entry: Entry, held: dict[str, np.ndarray] | None = None) -> None:
        """The arrays in `held` are in memory, and take the place of any files of their names."""
        self.entry, self._held = entry, held or {}
        self.sides: list[str] = entry.manifest["sides"]
        # All at once, since a map outlives its file and so a run outlives `seqdm cache remove`.
        names = entry.manifest.get("dtypes", {}).keys() - self._held.keys()
        self._arrays = {name: self._map(name) for name in names} | self._held

    def __len__(self) -> int:
        return self.entry.manifest["pairs"]

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker maps the files again, and receives a copy only if they are gone.
        return Store, (self.entry, self._held if self.entry.folder.exists() else self._arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    @property
    def key(self) -> str:
        """A name for it that is unique in the cache."""
        return self.entry.folder.name

    @property
    def is_paired(self) -> bool:
        """Whether its sides are held by other stores."""
        return False

    @property
    def has_gap(self) -> bool:
        return False

    def part(self, side: str) -> StorePart:
        """Where a side's arrays are stored."""
        return StorePart(self, side)

    def names_of(self, side: str | None) -> list[str]:
        """The names of a side's arrays, or for None of those that belong to the pairs."""
        sides = {name: name.partition(".")[0] for name in self._arrays}
        return [name for name, own in sides.items() if (own if own in self.sides else None) == side]

    def digest_of(self, name: str) -> str:
        return self.entry.manifest["files"][name]["xxh3_128"]

    def text_id(self, key: str) -> str:
        """A digest of a column's texts, whatever their file and their tokenizer."""
        if key in self.sides:
            return self.digest_of(f"{key}.hashes")
        return self.digest_of(f"{key}.text") + self.digest_of(f"{key}.text_ends")

    @cached_property
    def has_flags(self) -> bool:
        return bool(self["flags"].any())

    @cached_property
    def file_sizes(self) -> list[int]:
        """How many of its pairs are from each file."""
        first_rows, files, _ = self["places"].reshape(-1, 3).T
        return np.bincount(files, np.diff(first_rows, append=len(self))).astype(int).tolist()

    def with_arrays(self, arrays: dict[str, np.ndarray]) -> "Store":
        """A store that holds these arrays in memory, in place of any files of their names."""
        files = {
            name: {"bytes": one.nbytes, "xxh3_128": digest_array(one)}
            for name, one in arrays.items()
        }
        manifest = self.entry.manifest | {"files": self.entry.manifest["files"] | files}
        return Store(Entry(self.entry.folder, manifest), self._held | arrays)

    def _map(self, name: str) -> np.ndarray:
        # Unlike NumPy's map, Arrow's keeps no file open, and a run may have thousands.
        with pa.memory_map(str(self.entry.folder / name)) as file:
            return np.frombuffer(file.read_buffer(), self.entry.manifest["dtypes"][name])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the ids alone, so the same text gives the same one from any file."""
        kinds = (".ids", ".offsets", ".factors")
        files = self.entry.manifest["files"].items()
        return digest_value({name: file for name, file in files if name.endswith(kinds)})

    @cached_property
    def checksum(self) -> str:
        """A digest of all its files."""
        return digest_value(self.entry.manifest["files"])

    def blocks(self) -> list[slice]:
        starts = range(0, len(self), BLOCK_PAIRS)
        return [slice(start, min(start + BLOCK_PAIRS, len(self))) for start in starts]

    def lengths(self, side: str, block: slice) -> np.ndarray:
        if f"{side}.offsets" not in self:
            return np.zeros(block.stop - block.start, np.int64)
        return np.diff(self[f"{side}.offsets"][block.start : block.stop + 1])

    def spans(self, side: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows' tokens start, and their number. That is 0 if the side is not read."""
        if f"{side}.offsets" not in self:
            return np.zeros_like(rows), np.zeros_like(rows)
        offsets = self[f"{side}.offsets"]
        starts = offsets.take(rows)
        return starts, offsets[1:].take(rows) - starts

    def values(self, name: str) -> np.ndarray:
        """An array of ids or factors, which is empty if its side is not read."""
        return self._arrays.get(name, np.zeros(0, np.uint16))

    def texts(self, key: str, rows: np.ndarray | None = None) -> list[str]:
        """A column's raw text in these rows, or in all. Only some stores keep it."""
        data, ends = self[f"{key}.text"].data, self[f"{key}.text_ends"]
        rows = np.arange(len(self)) if rows is None else rows
        starts = np.where(rows > 0, ends[rows - 1], 0)
        bounds = zip(starts.tolist(), ends[rows].tolist(), strict=True)
        return [str(data[start:end], "utf-8") for start, end in bounds]

    def text_columns(self, keys: Iterable[str], rows: np.ndarray) -> dict[str, pa.Array]:
        """The raw text of several columns in these rows, as Arrow arrays."""
        return {key: pa.array(self.texts(key, rows), pa.large_string()) for key in keys}

    @cached_property
    def extras(self) -> np.ndarray:
        """The extra columns' values, of shape (pairs, extra columns)."""
        return self["extras"].reshape(len(self), -1)

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """Each row's 0-based number in its input, which differs in a held-out split."""
        return self["numbers"][rows] if "numbers" in self else rows

    def places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's file number and 1-based line."""
        first_rows, files, lines = self["places"].reshape(-1, 3).T
        run = np.searchsorted(first_rows, rows, "right") - 1
        return files[run], lines[run] + rows - first_rows[run]


_GAP = 10  # rows, which is the least in which a line shift can be found


class PairedStore(Store):
    """It has no files of its own, and the fingerprint that a store of the same pairs would have."""

    def __init__(self, parts: dict[str, StorePart]) -> None:
        self._parts, self.sides = parts, list(parts)
        first, second = (part.store for part in parts.values())
        self._arrays = {name: first[name] for name in first.names_of(None)}
        files = {}
        for side, (store, its_side) in parts.items():
            for name in store.names_of(its_side):
                self._arrays[side + name.removeprefix(its_side)] = store[name]
                files[side + name.removeprefix(its_side)] = store.entry.manifest["files"][name]
        if second is not first:
            self._add_marks(first, second)
        self.entry = Entry(first.entry.folder, first.entry.manifest | {"files": files})

    def _add_marks(self, first: Store, second: Store) -> None:
        """A pair is as unusable as its worse side, and has lost the inline codes of both."""
        if second.has_flags:
            flags = first["flags"], second["flags"]
            self._arrays["flags"] = np.maximum(*flags) if first.has_flags else flags[1]
        if "lost_codes" in second:
            counts = [store["lost_codes"] for store in (first, second) if "lost_codes" in store]
            self._arrays["lost_codes"] = np.sum(counts, axis=0).clip(0, 255).astype(np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return PairedStore, (self._parts,)

    def part(self, side: str) -> StorePart:
        return self._parts[side]

    @property
    def is_paired(self) -> bool:
        return True

    @property
    def has_gap(self) -> bool:
        """Whether one side lacks most texts of a stretch in which the other has them."""
        first, second = (part.store for part in self._parts.values())
        if not (first.has_flags or second.has_flags):
            return False
        lost = np.flatnonzero(first["flags"] != second["flags"])
        return bool((lost[_GAP:] - lost[:-_GAP] <= 2 * _GAP).any())

    @cached_property
    def key(self) -> str:
        return digest_value([[store.key, side] for store, side in self._parts.values()])

    @cached_property
    def checksum(self) -> str:
        return " ".join(f"{store.checksum} {side}" for store, side in self._parts.values())


def are_in_step(first: Store, second: Store) -> bool:
    """Whether two languages' rows surely belong together. If not, both are read as one."""
    if first.file_sizes != second.file_sizes:
        return False
    if "row_ids" in first and "row_ids" in second:
        return first.digest_of("row_ids") == second.digest_of("row_ids")
    both_skip = all(store.entry.manifest["skipped_rows"] for store in (first, second))
    return not both_skip or first.digest_of("places") == second.digest_of("places")
