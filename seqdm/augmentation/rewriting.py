"""Change a pair's raw text, by the user's transform and then by noise, and encode it again."""

import random
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.augmentation.added_tokens import Pair, added_by_transform
from seqdm.augmentation.change import TRANSFORM, Change, by_corpus
from seqdm.augmentation.noise import Noise
from seqdm.batches.rows import Rows
from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.errors import SeqdmError
from seqdm.functions import resolve
from seqdm.hashing import scramble
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.template import Template
from seqdm.prepared.wording import Columns
from seqdm.ragged import Ragged, stack


class Rewriting(Change):
    @property
    def is_on(self) -> bool:
        return self.options.changes_text

    def apply(self, rows: Rows, keys: np.ndarray) -> Rows:
        # Corpora that are worded alike are encoded together, since each call has a fixed cost.
        groups: dict[Any, list[tuple[np.ndarray, Template, Columns]]] = defaultdict(list)
        for at, run in by_corpus(rows):
            corpus = self.corpora[at]
            noisy = Noise(self.options, keys[run], corpus.options).touched()
            if len(places := np.flatnonzero(noisy | (self._transform is not None)) + run.start):
                texts = self._texts(corpus, rows.indices[places], keys[places])
                groups[corpus.template.wording, *texts].append((places, corpus.template, texts))
        encoded = defaultdict(list)
        for group in groups.values():
            their_places, templates, columns = zip(*group, strict=True)
            together = {key: pa.concat_arrays([one[key] for one in columns]) for key in columns[0]}
            for side, ids in _encode(templates[0], together).items():
                encoded[side].append((np.concatenate(their_places), ids))
        for side, parts in encoded.items():
            rewritten, new = zip(*parts, strict=True)
            rows = rows.with_rows(np.concatenate(rewritten), {side: stack(new)})
        return rows

    @cached_property
    def _transform(self) -> Callable[..., Any] | None:
        given = self.options.transform
        return None if given is None else resolve(given, "transform")

    def _texts(self, corpus: PreparedCorpus, rows: np.ndarray, keys: np.ndarray) -> Columns:
        """The changed sides of these rows, and the columns of their prompt."""
        store, noise = corpus.store, Noise(self.options, keys, corpus.options)
        sources = store.texts("source", rows) if "source" in store.sides else [""] * len(rows)
        pairs, added = list(zip(sources, store.texts("target", rows), strict=True)), {}
        if self._transform:
            plain, pairs = pairs, _transformed(self._transform, pairs, keys, corpus, rows)
            added = added_by_transform(plain, pairs, corpus.template.vocabulary)
        for at, tokens in added.items():
            pairs[at] = tokens.put_back(noise.apply(at, *tokens.texts_without))
        for at in np.flatnonzero(noise.touched()).tolist():
            if at not in added:
                pairs[at] = noise.apply(at, *pairs[at])
        texts = dict(zip(("source", "target"), zip(*pairs, strict=True), strict=True))
        sides = Chunk.of_texts({side: texts[side] for side in store.sides}).columns
        sides |= corpus.prompt_choices(rows)
        return sides | store.text_columns(corpus.options.prompt_columns, rows)


def _transformed(
    transform: Callable[..., Any],
    pairs: list[Pair],
    keys: np.ndarray,
    corpus: PreparedCorpus,
    rows: np.ndarray,
) -> list[Pair]:
    done = []
    for row, key, pair in zip(rows, scramble(keys, TRANSFORM).tolist(), pairs, strict=True):
        try:
            result = transform(*pair, random.Random(key))
            if isinstance(result, str) or len(result) != 2:
                raise TypeError(f"it gave {result!r:.80} and not (source, target)")
            "".join(result).encode()  # which fails unless both are strings of valid Unicode
        except Exception as error:
            raise SeqdmError(
                f"Augmentation's transform fails on {corpus.place(row)}: {error!r}. It must "
                "give two strings for any pair."
            ) from error
        done.append((result[0], result[1]))
    return done


def _encode(template: Template, columns: Columns) -> dict[str, Ragged]:
    """A side whose own text has become blank gets no ids at all, whatever surrounds it."""
    sides = template.encode(columns).sides
    for side, ids in sides.items():
        blank = np.flatnonzero(is_blank(columns[side]))
        sides[side] = ids.with_rows(blank, Ragged(ids.values[:0], np.zeros_like(blank)))
    return sides
