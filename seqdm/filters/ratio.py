"""Drop the pairs in which one side has many times the other's tokens."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.encode.store import Store
from seqdm.filters.rule import Rule
from seqdm.findings.examination import Inspector
from seqdm.options.corpus import SIDES
from seqdm.storage.cache import write_durably

FORMAT = 1  # of the cache's `lengths` entries


class Ratio(Rule):
    reason, option = "ratio", "max_ratio"
    remedy = "Raise Filters(max_ratio={max_ratio}), and check that the sides are aligned."

    def drops(self, at: int, block: slice) -> np.ndarray:
        store, counted = self.corpora[at].store, self._counted[at]
        if not self.corpora[at].spec.sides_are_translations:
            return np.zeros(block.stop - block.start, bool)
        source, target = (
            counted[side][block] if side in counted else store.lengths(side, block)
            for side in SIDES
        )
        assert self.filters.max_ratio is not None
        shorter = np.maximum(np.minimum(source, target), 1).astype(np.float64)
        return np.maximum(source, target) > shorter * self.filters.max_ratio

    @cached_property
    def _counted(self) -> list[dict[str, np.ndarray]]:
        return list(map(_own_lengths, self.examined))


def _own_lengths(examined: Inspector) -> dict[str, np.ndarray]:
    """For each side whose stored ids are not those of its text alone, the text's own tokens."""
    wording, cache = examined.corpus.template.wording, examined.cache
    if wording.is_plain or not examined.corpus.spec.sides_are_translations:
        return {}
    store, template = examined.corpus.store, examined.corpus.template
    if wording.columns and "source.text" not in store:  # the ids cannot tell text from columns
        whole = slice(0, len(store))
        return {side: store.lengths(side, whole) - template.literal_tokens(side) for side in SIDES}
    sides = ["source"] if wording.ends_with_text else list(SIDES)
    key = [FORMAT, examined.key]
    if not cache.writable and not cache.find("lengths", key):
        return _count(examined, sides)

    def build(folder: Path) -> dict[str, Any]:
        for side, lengths in _count(examined, sides).items():
            write_durably(folder / side, lengths.tobytes())
        about = f"lengths of {examined.corpus.files[0]}"
        return {"about": about, "sides": sides, "dtypes": dict.fromkeys(sides, "<u4")}

    stored = Store(cache.entry("lengths", key, build))
    return {side: stored[side] for side in sides}


def _count(examined: Inspector, sides: list[str]) -> dict[str, np.ndarray]:
    counts: dict[str, list[np.ndarray]] = {side: [] for side in sides}
    for chunk in examined.chunks():
        for side in sides:
            encoded = examined.vocabulary.encoder(side).encode(chunk.columns[side])
            counts[side].append(encoded.lengths.astype("<u4"))
    return {side: np.concatenate(parts) for side, parts in counts.items()}
