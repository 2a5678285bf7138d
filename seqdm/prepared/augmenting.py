"""Some pairs of a corpus, as they are and as an epoch changes them."""

import random
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqdm.augmentation import noise
from seqdm.augmentation.dropout import Dropout
from seqdm.corpus.chunk import Chunk
from seqdm.errors import SeqdmError
from seqdm.functions import resolve
from seqdm.hashing import scramble
from seqdm.prepared.cache import Entry
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.data import PreparedData
from seqdm.prepared.store import Store
from seqdm.prepared.truncation import room_of
from seqdm.tokenization.ragged import Encoded, take_rows, with_rows

_DROPOUTS = {"source": noise.SOURCE_DROPOUT, "target": noise.TARGET_DROPOUT}


class Augmenter:
    def __init__(self, data: PreparedData) -> None:
        self._data, self._options = data, data.settings.augmentation
        self._corpora = data.corpora("train")
        self._renderings = [data.rendering(corpus.options)[0] for corpus in self._corpora]

    @cached_property
    def _dropouts(self) -> dict[str, Dropout]:
        rate, sides = self._options.subword_dropout, self._corpora[0].store.sides
        encoders = {side: self._data.vocabulary.encoder(side) for side in sides if rate}
        made = {encoder: Dropout(encoder, rate) for encoder in set(encoders.values())}
        return {side: made[encoder] for side, encoder in encoders.items()}

    def both_forms(
        self, at: int, rows: np.ndarray, epoch: int
    ) -> tuple[PreparedCorpus, np.ndarray]:
        """Corpus `at`'s rows followed by the same augmented, and which of those fit the filters."""
        corpus, store = self._corpora[at], self._corpora[at].store
        plain = {side: _served(corpus, side, rows) for side in store.sides}
        changed = self._augmented(at, rows, plain, epoch) if corpus.options.augment else plain
        room = room_of(corpus.frame, self._data.settings.filters)
        fits = np.all(
            [(sizes > 0) & (sizes <= room[side]) for side, (_, sizes) in changed.items()], 0
        )
        arrays = {"numbers": np.tile(rows, 2)}
        for side in store.sides:
            ids, lengths = map(np.concatenate, zip(plain[side], changed[side], strict=True))
            arrays |= {f"{side}.ids": ids, f"{side}.offsets": np.append(0, np.cumsum(lengths))}
        if "extras" in store:
            arrays["extras"] = store.extras[arrays["numbers"]].ravel()
        both = Store(Entry(Path(), {"sides": store.sides, "pairs": 2 * len(rows)}), arrays)
        return replace(corpus, store=both, room=None, selection=None), fits

    def _augmented(
        self, at: int, rows: np.ndarray, sides: dict[str, Encoded], epoch: int
    ) -> dict[str, Encoded]:
        keys = rows
        for part in (at, epoch, self._data.settings.seed):
            keys = scramble(keys, part)
        if self._options.changes_text:
            sides = self._rewritten(at, rows, keys, sides)
        spans = self._text_spans(at, rows, sides) if self._dropouts else {}
        return sides | {
            side: dropout.apply(sides[side], scramble(keys, _DROPOUTS[side]), *spans[side])
            for side, dropout in self._dropouts.items()
        }

    def _rewritten(
        self, at: int, rows: np.ndarray, keys: np.ndarray, sides: dict[str, Encoded]
    ) -> dict[str, Encoded]:
        corpus, drawn = self._corpora[at], noise.Noise(self._options, keys)
        places = np.flatnonzero(drawn.touched() | (self._options.transform is not None))
        if not len(places):
            return sides
        texts = {side: corpus.store.texts(side, rows[places]) for side in sides}
        pairs = list(zip(texts.get("source", [""] * len(places)), texts["target"], strict=True))
        if self._options.transform is not None:
            pairs = self._transformed(corpus, rows, keys, pairs)
        sources, targets = zip(
            *(
                drawn.apply(place, *pair)
                for place, pair in zip(places.tolist(), pairs, strict=True)
            ),
            strict=True,
        )
        new = self._encode(at, rows[places], {"source": sources, "target": targets})
        return {side: with_rows(sides[side], places, new[side]) for side in sides}

    def _transformed(
        self,
        corpus: PreparedCorpus,
        rows: np.ndarray,
        keys: np.ndarray,
        pairs: list[tuple[str, str]],
    ) -> list[tuple[str, str]]:
        transform, done = resolve(self._options.transform, "transform"), []
        for row, key, pair in zip(
            rows, scramble(keys, noise.TRANSFORM).tolist(), pairs, strict=True
        ):
            try:
                result = transform(*pair, random.Random(key))
                if isinstance(result, str) or len(result) != 2:
                    raise TypeError(f"it gave {result!r:.80} and not (source, target)")
                "".join(result).encode()
            except Exception as error:
                raise SeqdmError(
                    f"Augmentation's transform fails on {corpus.place(row)}: {error!r}. It must "
                    "give two strings for any pair."
                ) from error
            done.append((result[0], result[1]))
        return done

    def _encode(
        self, at: int, rows: np.ndarray, texts: dict[str, tuple[str, ...]]
    ) -> dict[str, Encoded]:
        corpus = self._corpora[at]
        columns = {key: corpus.store.texts(key, rows) for key in corpus.options.prompt_columns}
        arrays = {
            key: pa.array(values, pa.large_string()) for key, values in (columns | texts).items()
        }
        return self._renderings[at].encode(Chunk(arrays, rows)).sides

    def _text_spans(
        self, at: int, rows: np.ndarray, sides: dict[str, Encoded]
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Where each row's own text starts and stops, within any prefix or prompt."""
        frame = self._corpora[at].frame
        if not frame.prompted:
            return {
                side: (np.full(len(rows), frame.prefix_tokens * (side == "source")), lengths)
                for side, (_, lengths) in sides.items()
            }
        bare = self._encode(at, rows, dict.fromkeys(sides, ("",) * len(rows)))
        return {
            side: (_shared(ids, bare[side], 1), ids[1] - _shared(ids, bare[side], -1))
            for side, ids in sides.items()
        }


def _served(corpus: PreparedCorpus, side: str, rows: np.ndarray) -> Encoded:
    starts, lengths = corpus.spans(side, rows)
    return take_rows(corpus.store[f"{side}.ids"], starts, lengths), lengths


def _shared(first: Encoded, second: Encoded, direction: int) -> np.ndarray:
    """How many tokens each two rows have in common at their start, or with -1 at their end."""
    most = np.minimum(first[1], second[1])
    edges = [np.cumsum(sizes) - (sizes if direction > 0 else 1) for _, sizes in (first, second)]
    counts, going = np.zeros(len(most), np.int64), np.flatnonzero(most)
    while len(going):
        step = direction * counts[going]
        going = going[first[0][edges[0][going] + step] == second[0][edges[1][going] + step]]
        counts[going] += 1
        going = going[counts[going] < most[going]]
    return counts
