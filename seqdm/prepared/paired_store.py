"""A direction's store that is made of sides which other stores hold."""

from functools import cached_property
from typing import Any

import numpy as np

from seqdm.cache.entries import Entry
from seqdm.hashing import digest_value
from seqdm.prepared.store import Store, StorePart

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
