"""Subword dropout: split stored tokens at random into smaller ones that spell the same text."""

import math
import re
from functools import cache, cached_property

import numpy as np

from seqdm.augment.change import SOURCE_DROPOUT, TARGET_DROPOUT, corpus_runs
from seqdm.batch.rows import Rows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import SeqdmError
from seqdm.hashing import ODD, scramble
from seqdm.ragged import Ragged
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.encoders.sentencepiece import PieceEncoder
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder

_PURPOSES = {"source": SOURCE_DROPOUT, "target": TARGET_DROPOUT}
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class SubwordDropout:
    """The Change that applies `subword_dropout`. It leaves the prompt's tokens whole."""

    def __init__(self, rate: float, corpora: list[EncodedCorpus]) -> None:
        self._rate, self._corpora = rate, corpora

    def apply(self, rows: Rows, seeds: np.ndarray) -> Rows:
        columns = {}
        for side, splitter in self._splitters.items():
            before, after = self._prompt_lengths(rows, side)
            side_seeds = scramble(seeds, _PURPOSES[side])
            columns[side] = splitter.apply(
                rows[side], side_seeds, before, rows[side].lengths - after
            )
        return rows.with_columns(columns)

    def _prompt_lengths(self, rows: Rows, side: str) -> tuple[np.ndarray, np.ndarray]:
        """Return how many of each row's first tokens, and of its last, are the prompt's."""
        before, after = np.empty((2, len(rows)), np.int64)
        for corpus_id, run in corpus_runs(rows):
            corpus, indices = self._corpora[corpus_id], rows.indices[run]
            keys = [key for key in corpus.template.prompt_keys if f"{key}.text" in corpus.store]
            columns = corpus.store.text_columns(keys, indices) | corpus.prompt_choices(indices)
            before[run], after[run] = corpus.template.prompt_lengths(side, columns)
        return before, after

    @cached_property
    def _splitters(self) -> dict[str, "_Splitter"]:
        """The splitter of each side that is stored. With a joint vocabulary, both share one."""
        vocabulary = self._corpora[0].template.vocabulary
        sides = {side for corpus in self._corpora for side in corpus.store.sides}
        encoders = {side: vocabulary.encoder(side) for side in sides}
        splitters = {encoder: _Splitter(encoder, self._rate) for encoder in set(encoders.values())}
        return {side: splitters[encoder] for side, encoder in encoders.items()}


class _Splitter:
    """A table of the two halves of each of a tokenizer's tokens, and the chance of a split."""

    def __init__(self, encoder: Encoder, rate: float) -> None:
        splits, self._size = _splits(encoder), encoder.size
        # A half that is no token gets an id beyond the real ones, and is always split further.
        non_tokens = splits.keys() - encoder.ids
        extra_ids = {text: number for number, text in enumerate(non_tokens, self._size)}
        ids = {
            token: number
            for token, number in encoder.ids.items()
            if number not in encoder.special_ids
        }
        self._halves = np.full((2, self._size + len(extra_ids)), -1, np.int32)
        for text in sorted(splits, key=len):  # so that its halves have their ids already
            if (text in ids or text in extra_ids) and all(half in ids for half in splits[text]):
                if text in extra_ids:
                    ids[text] = extra_ids[text]
                self._halves[:, ids[text]] = [ids[half] for half in splits[text]]
        self._splittable = self._halves[0] >= 0
        if not self._splittable.any():
            raise SeqdmError("subword_dropout needs a BPE or unigram tokenizer. Set it to 0.")
        # A token is split if its draw, a uint64, is below this.
        self._threshold = np.uint64(min(int(rate * 2**64), 2**64 - 1))

    def apply(self, rows: Ragged, seeds: np.ndarray, first: np.ndarray, stop: np.ndarray) -> Ragged:
        """Return the rows with some tokens split, of those from `first` to `stop` in each row."""
        ids, lengths = rows
        starts = rows.starts
        # A token's draw depends on its row's seed and its position in the row.
        draws = np.repeat(seeds - starts.astype(np.uint64) * ODD, lengths)
        draws += np.arange(len(ids), dtype=np.uint64) * ODD
        draws = scramble(draws)

        chosen = np.flatnonzero(draws < self._threshold)
        chosen_rows = np.searchsorted(starts, chosen, "right") - 1
        positions = chosen - starts[chosen_rows]
        is_in_range = (first[chosen_rows] <= positions) & (positions < stop[chosen_rows])
        can_split = self._splittable[ids[chosen]] & is_in_range
        chosen, chosen_rows = chosen[can_split], chosen_rows[can_split]

        pieces, piece_counts = self._split(ids[chosen].astype(np.int32), draws[chosen])
        repeats = np.ones(len(ids), np.int32)
        repeats[chosen] = piece_counts
        new_ids = np.repeat(ids, repeats)
        new_ids[np.repeat(repeats > 1, repeats)] = pieces
        growth = np.bincount(chosen_rows, piece_counts - 1, len(lengths)).astype(np.int64)
        return Ragged(new_ids, lengths + growth)

    def _split(self, ids: np.ndarray, draws: np.ndarray) -> Ragged:
        """Split each of these tokens, and then its halves by chance. Each token gives a row."""
        token_count = len(ids)
        origins, to_split = np.arange(token_count), np.ones(token_count, bool)
        while to_split.any():
            parents, repeats = ids[to_split], np.where(to_split, 2, 1)
            left = np.flatnonzero(to_split) + np.arange(len(parents))
            ids, draws, origins = (np.repeat(values, repeats) for values in (ids, draws, origins))
            to_split = np.zeros(len(ids), bool)
            for half, slots in enumerate((left, left + 1)):
                ids[slots] = self._halves[half, parents]
                draws[slots] = scramble(draws[slots], half + 1)
                to_split[slots] = (draws[slots] < self._threshold) & self._splittable[ids[slots]]
                to_split[slots] |= ids[slots] >= self._size
        return Ragged(ids, np.bincount(origins, minlength=token_count))


def _splits(encoder: Encoder) -> dict[str, tuple[str, str]]:
    """Return each token's halves: by its last merge or, with scores, by its likeliest spelling."""
    if isinstance(encoder, PieceEncoder):
        score = encoder.library.get_score
        return _likeliest_splits(
            {piece: score(number) for number, piece in enumerate(encoder.pieces)}
        )
    assert isinstance(encoder, JsonEncoder)
    model = encoder.config["model"]
    if model["type"] == "Unigram":
        return _likeliest_splits(dict(model["vocab"]))
    prefix_length = len(model.get("continuing_subword_prefix") or "")
    return {
        left + right[prefix_length:]: (left, right)
        for left, right in reversed(model.get("merges", []))
    }


def _likeliest_splits(scores: dict[str, float]) -> dict[str, tuple[str, str]]:
    """Return the best split of each unigram piece, and of each right half that is no piece."""
    splits: dict[str, tuple[str, str]] = {}

    @cache
    def split(text: str) -> float:
        """Record the text's best split, and return that spelling's score."""
        best = -math.inf
        for cut in range(1, len(text)):
            if (left := text[:cut]) in scores:
                rest = text[cut:]
                score = scores[left] + (scores[rest] if rest in scores else split(rest))
                if score > best:
                    best, splits[text] = score, (left, rest)
        return best

    for piece in scores:
        if not _BYTE.fullmatch(piece):
            split(piece)
    return splits
