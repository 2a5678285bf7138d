"""Split stored subwords into smaller ones that spell the same text."""

import math
import re
from functools import cache, cached_property

import numpy as np

from seqdm.augment.change import SOURCE_DROPOUT, TARGET_DROPOUT, Change, by_corpus
from seqdm.batch.rows import Rows
from seqdm.errors import SeqdmError
from seqdm.hashing import ODD, scramble
from seqdm.ragged import Ragged
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.encoders.sentencepiece import PieceEncoder
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder

_PURPOSES = {"source": SOURCE_DROPOUT, "target": TARGET_DROPOUT}
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class SubwordDropout(Change):
    @property
    def is_on(self) -> bool:
        return bool(self.options.subword_dropout)

    def apply(self, rows: Rows, keys: np.ndarray) -> Rows:
        split = {}
        for side, splitter in self._splitters.items():
            before, after = np.empty((2, len(rows)), np.int64)
            for at, run in by_corpus(rows):
                corpus = self.corpora[at]
                kept = [key for key in corpus.template.keys_around if f"{key}.text" in corpus.store]
                columns = corpus.store.text_columns(kept, rows.indices[run])
                columns |= corpus.prompt_choices(rows.indices[run])
                before[run], after[run] = corpus.template.margins(side, columns)
            draws = scramble(keys, _PURPOSES[side])
            split[side] = splitter.apply(rows[side], draws, before, rows[side].lengths - after)
        return rows.with_columns(split)

    @cached_property
    def _splitters(self) -> dict[str, "Splitter"]:
        vocabulary, rate = self.corpora[0].template.vocabulary, self.options.subword_dropout
        sides = {side for corpus in self.corpora for side in corpus.store.sides}
        encoders = {side: vocabulary.encoder(side) for side in sides}
        made = {encoder: Splitter(encoder, rate) for encoder in set(encoders.values())}
        return {side: made[encoder] for side, encoder in encoders.items()}


class Splitter:
    """Splits one tokenizer's tokens, each by the same chance."""

    def __init__(self, encoder: Encoder, rate: float) -> None:
        splits, self._size = _splits(encoder), encoder.size
        # A rest that is no token gets an id beyond the real ones, and is always split further.
        rests = {whole: at for at, whole in enumerate(splits.keys() - encoder.ids, self._size)}
        ids = {token: at for token, at in encoder.ids.items() if at not in encoder.special_ids}
        self._halves = np.full((2, self._size + len(rests)), -1, np.int32)
        for whole in sorted(splits, key=len):
            if (whole in ids or whole in rests) and all(part in ids for part in splits[whole]):
                number = ids.setdefault(whole, rests.get(whole, 0))
                self._halves[:, number] = [ids[part] for part in splits[whole]]
        self._splittable = self._halves[0] >= 0
        if not self._splittable.any():
            raise SeqdmError("subword_dropout needs a BPE or unigram tokenizer. Set it to 0.")
        self._below = np.uint64(min(int(rate * 2**64), 2**64 - 1))

    def apply(self, rows: Ragged, keys: np.ndarray, first: np.ndarray, stop: np.ndarray) -> Ragged:
        """Only each row's tokens from `first` to `stop` may be split."""
        ids, lengths = rows
        starts = np.cumsum(lengths) - lengths
        # A token's draw depends on its row's key and its place in the row.
        draws = np.repeat(keys - starts.astype(np.uint64) * ODD, lengths)
        draws += np.arange(len(ids), dtype=np.uint64) * ODD
        draws = scramble(draws)
        places = np.flatnonzero(draws < self._below)
        owners = np.searchsorted(starts, places, "right") - 1
        within = places - starts[owners]
        free = self._splittable[ids[places]] & (first[owners] <= within) & (within < stop[owners])
        places, owners = places[free], owners[free]
        parts, sizes = self._split(ids[places].astype(np.int32), draws[places])
        counts = np.ones(len(ids), np.int32)
        counts[places] = sizes
        grown = np.repeat(ids, counts)
        grown[np.repeat(counts > 1, counts)] = parts
        return Ragged(
            grown, lengths + np.bincount(owners, sizes - 1, len(lengths)).astype(np.int64)
        )

    def _split(self, ids: np.ndarray, draws: np.ndarray) -> Ragged:
        """Split each of these tokens, and then its parts by chance. Each token gives a row."""
        owners, chosen, count = np.arange(len(ids)), np.ones(len(ids), bool), len(ids)
        while chosen.any():
            wholes, repeats = ids[chosen], np.where(chosen, 2, 1)
            left = np.flatnonzero(chosen) + np.arange(len(wholes))
            ids, draws, owners = (np.repeat(values, repeats) for values in (ids, draws, owners))
            chosen = np.zeros(len(ids), bool)
            for half, at in enumerate((left, left + 1)):
                ids[at], draws[at] = self._halves[half, wholes], scramble(draws[at], half + 1)
                chosen[at] = (draws[at] < self._below) & self._splittable[ids[at]]
                chosen[at] |= ids[at] >= self._size
        return Ragged(ids, np.bincount(owners, minlength=count))


def _splits(encoder: Encoder) -> dict[str, tuple[str, str]]:
    """Each token's two parts: its last merge or, for scored pieces, its likeliest spelling."""
    if isinstance(encoder, PieceEncoder):
        score = encoder.library.get_score
        return _likeliest({piece: score(at) for at, piece in enumerate(encoder.pieces)})
    assert isinstance(encoder, JsonEncoder)
    model = encoder.config["model"]
    if model["type"] == "Unigram":
        return _likeliest(dict(model["vocab"]))
    skip = len(model.get("continuing_subword_prefix") or "")
    return {left + right[skip:]: (left, right) for left, right in reversed(model.get("merges", []))}


def _likeliest(scores: dict[str, float]) -> dict[str, tuple[str, str]]:
    splits: dict[str, tuple[str, str]] = {}

    @cache
    def split(text: str) -> float:
        """The score of its best spelling in several pieces."""
        best = -math.inf
        for at in range(1, len(text)):
            if (left := text[:at]) in scores:
                rest = text[at:]
                score = scores[left] + (scores[rest] if rest in scores else split(rest))
                if score > best:
                    best, splits[text] = score, (left, rest)
        return best

    for piece in scores:
        if not _BYTE.fullmatch(piece):
            split(piece)
    return splits
