"""Run the checks on one corpus once, and keep what they find in the cache."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from seqdm.corpus.chunk import picked
from seqdm.corpus.options import SIDES
from seqdm.corpus.text import Text
from seqdm.prepared.cache import Cache
from seqdm.prepared.checks import alignment, language, texts
from seqdm.prepared.checks.finding import Finding, share
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.equality import is_copy
from seqdm.records import write_durably
from seqdm.tokenization.marks import splits_at_marks
from seqdm.tokenization.vocabulary import Vocabulary

FORMAT = 1  # raise it when any check changes
_WHOLE_UP_TO, _SAMPLE = 50_000, 10_000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Examination:
    corpus: PreparedCorpus
    text: Text
    vocabulary: Vocabulary
    cache: Cache

    @property
    def findings(self) -> list[Finding]:
        """Of the checks that are always on."""
        return [Finding(**finding) for finding in self._noted["findings"]]

    @property
    def picture(self) -> dict[str, Any] | None:
        return self._noted["picture"]

    @cached_property
    def misaligned(self) -> list[tuple[int, int]]:
        """The first and last row of each stretch, unless it is the whole corpus."""
        kinds = ("line_shift", "not_parallel")
        found = [(item.first, item.last) for item in self.findings if item.kind in kinds]
        whole = (0, len(self.corpus) - 1)
        return [(a, b) for a, b in found if a is not None and b is not None and (a, b) != whole]

    @cached_property
    def languages(self) -> np.ndarray:
        """Each pair's verdict."""
        corpus, langs = self.corpus, list(self.corpus.options.langs.values())

        def build(folder: Path) -> dict[str, Any]:
            title = f"Checking the languages of {corpus.options.split} {corpus.name}"
            pairs = tqdm(self.pairs(np.arange(len(corpus))), title, len(corpus), delay=0.5)
            write_durably(folder / "verdicts", language.verdicts(pairs, langs).tobytes())
            return {"about": f"languages of {corpus.files[0]}"}

        entry = self.cache.entry("languages", [FORMAT, self._key, langs], build)
        return np.fromfile(entry.folder / "verdicts", np.uint8)

    def pairs(self, rows: np.ndarray) -> Iterator[tuple[str, ...]]:
        """The texts of these rows, which are in order."""
        store, vocabulary = self.corpus.store, self.vocabulary
        kept = f"{store.sides[0]}.text" in store
        # The ids may have lost characters, or gained a prompt.
        lossy = vocabulary.unk_id is not None or self.corpus.frame.prompted
        if lossy and not kept and self.text.readers:
            for chunk in picked(self.text.chunks(), rows):
                yield from zip(
                    *(chunk.columns[side].to_pylist() for side in store.sides), strict=True
                )
        else:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                yield from zip(
                    *((store.texts if kept else self._decoded)(side, some) for side in store.sides),
                    strict=True,
                )

    def _decoded(self, side: str, rows: np.ndarray) -> list[str]:
        ids, offsets = self.corpus.store[f"{side}.ids"], self.corpus.store[f"{side}.offsets"]
        bounds = zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        decoded = self.vocabulary.encoder(side).decode([ids[a:b].tolist() for a, b in bounds])
        prefix = self.corpus.options.fill_languages(self.vocabulary.source_prefix)
        return [text.removeprefix(prefix if side == "source" else "") for text in decoded]

    @property
    def _key(self) -> str:
        return self.corpus.store.entry.folder.name

    @cached_property
    def _noted(self) -> dict[str, Any]:
        note = [
            "findings",
            FORMAT,
            self._key,
            self.text.table,
            self.corpus.options.split == "train",
        ]
        if (known := self.cache.notes.recall(note)) is None:
            known = self._examine()
            if self.text.readers:  # a cache that stands in for its text is left as it is
                self.cache.notes.remember(note, known)
        return known

    def _examine(self) -> dict[str, Any]:
        store, options = self.corpus.store, self.corpus.options
        survey, found = alignment.Survey([], None), []
        if len(store.sides) == 2:
            # The rows of a held-out split are not neighbours.
            if "numbers" not in store:
                lengths = (
                    tuple(self._lengths(side, at) for side in SIDES) for at in store.blocks()
                )
                survey = alignment.survey(lengths, len(store))
            found += [*map(_stretch_finding, survey.stretches), *self._copies()]
        sample = self._sample()
        found += texts.mojibake(sample)
        if self.text.table == ".tsv" and options.quoting is None:
            found += texts.quoting(sample)
        for side in store.sides:
            found += self._unknown(side, sample)
            if options.split == "train" and splits_at_marks(self.vocabulary, side):
                found += texts.split_marks(sample, side)
        return {"findings": list(map(asdict, found)), "picture": survey.picture}

    def _sample(self) -> texts.Sample:
        count, sides = len(self.corpus), self.corpus.store.sides
        rows = np.arange(0, count, 1 if count <= _WHOLE_UP_TO else count // _SAMPLE)
        columns = (
            pa.array(column, pa.large_string()) for column in zip(*self.pairs(rows), strict=True)
        )
        return texts.Sample(rows, dict(zip(sides, columns, strict=True)), len(rows) == count)

    def _lengths(self, side: str, block: slice) -> np.ndarray:
        """In characters or bytes, which unlike tokens do not depend on the vocabulary."""
        store, sizes = self.corpus.store, self.vocabulary.encoder(side).token_sizes
        ids, offsets, sums = store[f"{side}.ids"], store[f"{side}.offsets"], []
        for start in range(block.start, block.stop, _ROWS_AT_ONCE):
            bounds = offsets[start : min(start + _ROWS_AT_ONCE, block.stop) + 1]
            # One more, since reduceat takes no index at the end.
            each = np.append(sizes.take(ids[bounds[0] : bounds[-1]]), np.uint8(0))
            sums.append(np.add.reduceat(each, bounds[:-1] - bounds[0], dtype=np.int32))
        prefix = ids[: self.corpus.frame.prefix_tokens * (side == "source")]
        return (np.concatenate(sums) - int(sizes[prefix].sum())) * (store["flags"][block] == 0)

    def _copies(self) -> Iterator[Finding]:
        store = self.corpus.store
        found = [np.flatnonzero(is_copy(store, block)) + block.start for block in store.blocks()]
        if len(rows := np.concatenate(found)):
            what = f"{share(len(rows), len(store))} have a target that copies the source."
            yield Finding.of_rows("copies", what, rows, serious=len(rows) > 0.02 * len(store))

    def _unknown(self, side: str, sample: texts.Sample) -> Iterator[Finding]:
        store, vocabulary = self.corpus.store, self.vocabulary
        if vocabulary.unk_id is None:
            return
        ids, offsets = store[f"{side}.ids"], store[f"{side}.offsets"]
        count, found = 0, []
        for block in store.blocks():
            bounds = offsets[block.start : block.stop + 1]
            places = np.flatnonzero(ids[bounds[0] : bounds[-1]] == vocabulary.unk_id) + bounds[0]
            count += len(places)
            found.append(np.flatnonzero(np.diff(np.searchsorted(places, bounds))) + block.start)
        if count > len(ids) / 1000:
            encoder, some = vocabulary.encoder(side), sample.texts[side].to_pylist()
            what = f"{share(count, len(ids), f'{side} tokens')} are unk."
            what += texts.lost_to_unk(some, encoder, vocabulary.unk_id, vocabulary.delimiter)
            rows = np.concatenate(found)
            yield Finding.of_rows("unknown_tokens", what, rows, serious=count > 0.02 * len(ids))


def _stretch_finding(stretch: alignment.Stretch) -> Finding:
    start, stop, lag = stretch
    examples = [(start + stop) // 2 + step for step in range(max(3, abs(lag or 0) + 1))]
    if lag is None:
        what = "the sides' lengths are unrelated, so they seem not to be parallel."
        return Finding("not_parallel", what, True, examples, start, stop - 1)
    distance = f"{abs(lag)} line{'s' * (abs(lag) > 1)} further {'down' if lag > 0 else 'up'}"
    what = f"the sides are out of step, and each source's target stands {distance} (lag {lag})."
    return Finding("line_shift", what, True, examples, start, stop - 1, lag)
