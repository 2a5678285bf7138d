"""What a check or a filter may ask of one corpus. All of it is about the pairs' own texts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk, picked
from seqdm.corpus.raw import RawCorpus
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import Store
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Tokenization
from seqdm.quality.finding import share
from seqdm.ragged import Ragged
from seqdm.storage.cache import Cache, write_durably
from seqdm.storage.keys import lengths_key
from seqdm.tokenizer.vocabulary import Vocabulary

# A corpus within the first size is looked at whole. Of a larger one, a sample of the second is.
_WHOLE_PAIRS, _SAMPLE_PAIRS = 50_000, 10_000
_WHOLE_TOKENS, _SAMPLE_TOKENS = 4_000_000, 1_000_000
_TOKENS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray
    texts: dict[str, pa.Array]  # by side
    whole: bool

    def matching(self, pattern: str) -> Iterator[tuple[int, str]]:
        """The row and text of each side in which a regular expression is found."""
        for texts in self.texts.values():
            found = np.flatnonzero(pc.match_substring_regex(texts, pattern))
            yield from zip(self.rows[found].tolist(), texts.take(found).to_pylist(), strict=True)

    def share_of(self, rows: np.ndarray) -> str:
        return share(len(rows), len(self.rows), "pairs" if self.whole else "sampled pairs")


@dataclass(frozen=True)
class Inspector:
    corpus: EncodedCorpus
    raw: RawCorpus
    tokenization: Tokenization
    cache: Cache

    @property
    def vocabulary(self) -> Vocabulary:
        return self.corpus.template.vocabulary

    @property
    def key(self) -> str:
        return self.corpus.store.key

    def memoized(self, name: list[Any], compute: Callable[[], Any]) -> Any:
        """A plain value that is computed once for this prepared data, and kept in the cache."""
        note = [*name, self.key]
        if (known := self.cache.memo.recall(note)) is None:
            known = compute()
            if self.raw.readers:  # a cache that stands in for its text is left as it is
                self.cache.memo.remember(note, known)
        return known

    def sample(self) -> Sample:
        count, sides = len(self.corpus), self.corpus.store.sides
        step = 1
        if count > _WHOLE_PAIRS or self._tokens > _WHOLE_TOKENS:
            step = max(count // _SAMPLE_PAIRS, self._tokens // _SAMPLE_TOKENS)
        rows = np.arange(0, count, step)
        chunks = list(self.chunks(rows))
        texts = {side: pa.concat_arrays([one.columns[side] for one in chunks]) for side in sides}
        return Sample(rows, texts, whole=step == 1)

    def chunks(
        self, rows: np.ndarray | None = None, sides: list[str] | None = None
    ) -> Iterator[Chunk]:
        """The texts of these rows, which must be in rising order, or of all rows.

        They come from the store if it keeps them, or else from the files. They are decoded from
        the ids if the files are absent, or if a few of many rows are wanted and the ids have
        lost nothing.
        """
        store = self.corpus.store
        sides = sides or store.sides
        is_few = rows is not None and len(rows) <= min(_WHOLE_PAIRS, len(store) // 4)
        kept = f"{store.sides[0]}.text" in store
        normalizes = any(self.vocabulary.encoder(side).normalizes for side in store.sides)
        lossless = self.vocabulary.unk_id is None and not normalizes
        if not kept and self.raw.readers and not (is_few and lossless):
            chunks = self.raw.chunks() if rows is None else picked(self.raw.chunks(), rows)
            yield from filter(len, chunks)
            return
        rows = np.arange(len(store)) if rows is None else rows
        read = store.texts if kept else self._decoded
        for start in range(0, len(rows), self._rows_at_once):
            some = rows[start : start + self._rows_at_once]
            yield Chunk.of_texts({side: read(side, some) for side in sides})

    def pairs(
        self, rows: np.ndarray | None = None, sides: list[str] | None = None
    ) -> Iterator[tuple[str, ...]]:
        """Yield the texts that `chunks` gives, one pair at a time."""
        sides = sides or self.corpus.store.sides
        for chunk in self.chunks(rows, sides):
            yield from zip(*(chunk.columns[side].to_pylist() for side in sides), strict=True)

    def sizes(self, side: str, block: slice) -> np.ndarray:
        """Each text's characters or bytes, which unlike tokens do not depend on a vocabulary."""
        store, template = self.corpus.store, self.corpus.template
        if not template.wording.ends_with_text and f"{side}.text" in store:
            ends = store[f"{side}.text_ends"]
            sizes = np.diff(ends[block], prepend=ends[block.start - 1] if block.start else 0)
        else:
            token_sizes = self.vocabulary.encoder(side).token_sizes
            prefix = template.literal_ids(side)[: template.margins(side)[0].item()]
            sizes = self.sums(token_sizes, side, block) - int(token_sizes[prefix].sum())
        return np.where(store["flags"][block] == 0, sizes, 0)

    def text_tokens(self, side: str, block: slice) -> np.ndarray:
        """Return how many tokens each text has by itself, without any prompt."""
        counts = self._recounted_tokens
        return counts[side][block] if side in counts else self.corpus.store.lengths(side, block)

    def sums(self, value_of_id: np.ndarray, side: str, block: slice) -> np.ndarray:
        """For each row, the sum of its stored ids' values. An empty row's is arbitrary."""
        kind = np.promote_types(value_of_id.dtype, np.int32)
        store, sums = self.corpus.store, []
        ids, offsets = store[f"{side}.ids"], store[f"{side}.offsets"]
        for start in range(block.start, block.stop, self._rows_at_once):
            bounds = offsets[start : min(start + self._rows_at_once, block.stop) + 1]
            # One more value, since reduceat takes no index at the end.
            each = np.append(value_of_id.take(ids[bounds[0] : bounds[-1]]), np.uint8(0))
            sums.append(np.add.reduceat(each, bounds[:-1] - bounds[0], dtype=kind))
        return np.concatenate(sums)

    @cached_property
    def _recounted_tokens(self) -> dict[str, np.ndarray]:
        """The texts' own token counts, for each side whose stored ids hold a prompt too."""
        wording = self.corpus.template.wording
        if wording.is_plain:
            return {}
        sides, key = ["source"] if wording.ends_with_text else list(SIDES), lengths_key(self.key)
        if not self.cache.writable and not self.cache.find("lengths", key):
            return self._count_tokens(sides)

        def build(folder: Path) -> dict[str, Any]:
            for side, lengths in self._count_tokens(sides).items():
                write_durably(folder / side, lengths.tobytes())
            about = f"lengths of {self.corpus.files[0]}"
            return {"about": about, "sides": sides, "dtypes": dict.fromkeys(sides, "<u4")}

        stored = Store(self.cache.entry("lengths", key, build))
        return {side: stored[side] for side in sides}

    def _count_tokens(self, sides: list[str]) -> dict[str, np.ndarray]:
        counts: dict[str, list[np.ndarray]] = {side: [] for side in sides}
        for chunk in self.chunks():
            for side in sides:
                encoded = self.vocabulary.encoder(side).encode(chunk.columns[side])
                counts[side].append(encoded.lengths.astype("<u4"))
        return {side: np.concatenate(parts) for side, parts in counts.items()}

    def _decoded(self, side: str, rows: np.ndarray) -> list[str]:
        store = self.corpus.store
        ids = Ragged.gather(store[f"{side}.ids"], *store.spans(side, rows))
        return self.corpus.template.own_texts(side, ids.tolist())

    @cached_property
    def _tokens(self) -> int:
        store = self.corpus.store
        return sum(len(store[f"{side}.ids"]) for side in store.sides)

    @cached_property
    def _rows_at_once(self) -> int:
        return max(1, _TOKENS_AT_ONCE * len(self.corpus) // max(self._tokens, len(self.corpus)))
