"""One corpus, encoded and ready to serve."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqdm.corpus.options import SplitCorpus
from seqdm.hashing import digest_array
from seqdm.prepared.framing import Frame
from seqdm.prepared.store import Store

KEPT = 0


@dataclass(frozen=True)
class Selection:
    """What the filters made of a training corpus."""

    reasons: np.ndarray  # for each pair KEPT, or the place of its filter's reason in `counts`
    counts: dict[str, int]  # "kept", and then each reason
    overlapping: np.ndarray  # the rows that pass the other filters and are also in val or test

    def kept_bits(self) -> np.ndarray:
        """`packbits(reasons == KEPT)`, without a byte for each pair on the way."""
        bits = np.packbits(self.reasons)
        np.invert(bits, out=bits)
        bits[-1:] &= 0xFF << -len(self.reasons) % 8 & 0xFF
        return bits


@dataclass(frozen=True)
class PreparedCorpus:
    options: SplitCorpus
    files: list[str]
    store: Store
    frame: Frame
    room: dict[str, int] | None = None  # the most tokens served of each side that is cut
    selection: Selection | None = None  # None in evaluation, which keeps every pair

    def __len__(self) -> int:
        return len(self.store)

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def kept_count(self) -> int:
        return self.selection.counts["kept"] if self.selection else len(self)

    @cached_property
    def identity(self) -> list[object]:
        """All that decides which rows of ids it serves. Checkpoints hold a digest of this."""
        kept = self.selection and digest_array(self.selection.kept_bits())
        return [self.store.fingerprint, [self.frame.heads, self.frame.tails, self.room], kept]

    def kept(self, block: slice) -> np.ndarray:
        if self.selection is None:
            return np.ones(block.stop - block.start, bool)
        return self.selection.reasons[block] == KEPT

    def tokens(self, side: str, block: slice) -> np.ndarray:
        """How many of each pair's text tokens are served."""
        return self._cut(side, self.store.lengths(side, block))

    def spans(self, side: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these rows' tokens start, and how many are served. 0 if the side is not read."""
        if side not in self.store.sides:
            return np.zeros_like(rows), np.zeros_like(rows)
        offsets = self.store[f"{side}.offsets"]
        starts = offsets.take(rows)
        return starts, self._cut(side, offsets[1:].take(rows) - starts)

    def _cut(self, side: str, counts: np.ndarray) -> np.ndarray:
        return np.minimum(counts, self.room[side]) if self.room and side in self.room else counts

    @cached_property
    def truncated(self) -> int:
        """How many of the pairs served are cut."""
        store, count = self.store, 0
        for block in store.blocks() if self.room or "truncated" in store else ():
            over = [store.lengths(side, block) > room for side, room in (self.room or {}).items()]
            cut = np.any(over, axis=0) if over else store["truncated"][block] > 0
            count += int((cut & self.kept(block)).sum())
        return count

    def columns(self, side: str, block: slice) -> np.ndarray:
        """The same with special tokens."""
        return self.tokens(side, block) + self.frame.extra(side)

    def place(self, row: int) -> str:
        files, lines = self.store.places(np.array([row]))
        return f"{self.files[files[0]]}, line {lines[0]}"
