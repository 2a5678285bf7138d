"""Mask spans of monolingual texts as BART or T5 does, which gives their rows two sides.

Unlike a `Change`, it applies in every split, and the lengths that it gives are known beforehand.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from seqdm.augment.change import SPAN_LENGTHS, SPAN_PLACES, row_seeds
from seqdm.batch.rows import Rows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.stretches import has_split_character, stretches_of
from seqdm.encode.template import Denoising, surrounded
from seqdm.hashing import ODD, scramble
from seqdm.options.corpus import SIDES
from seqdm.ragged import Ragged, places_in_rows, stack


class Denoiser:
    """The last step in making a split's rows, which leaves all but denoised corpora alone."""

    def __init__(self, corpora: list[EncodedCorpus], seed: int) -> None:
        self._seed = seed
        self._denoised = {
            corpus_id: (corpus.template.denoising, corpus.frame)
            for corpus_id, corpus in enumerate(corpora)
            if corpus.template.denoising
        }

    def apply(self, rows: Rows, epoch: int) -> Rows:
        """Give each denoised row its two sides and their frames. Until then it is a bare target."""
        if not self._denoised:
            return rows
        positions, parts = [], []
        for corpus_id in np.intersect1d(rows.corpus_ids, list(self._denoised)):
            denoising, frame = self._denoised[corpus_id]
            members = np.flatnonzero(rows.corpus_ids == corpus_id)
            for chosen, texts, draw in _by_way_of_drawing(denoising, rows.take(members)):
                spans = draw(denoising, texts, row_seeds(texts, epoch, self._seed))
                sides = _mask(denoising, texts["target"], spans)
                positions.append(members[chosen])
                parts.append({side: frame.around(side, sides[side]) for side in SIDES})
        if not parts:
            return rows
        columns = {side: stack([part[side] for part in parts]) for side in SIDES}
        return rows.with_rows(np.concatenate(positions), columns)


class _Spans(NamedTuple):
    """What is masked in some texts."""

    starts: np.ndarray  # (spans,), in tokens from the start of the first text
    sizes: np.ndarray  # (spans,)
    masked: np.ndarray  # (texts,), the tokens in all of each one's spans
    counts: np.ndarray  # (texts,), how many spans each has


def _by_way_of_drawing(
    denoising: Denoising, rows: Rows
) -> Iterator[tuple[np.ndarray, Rows, Callable[..., _Spans]]]:
    """Yield the rows without split characters and those with any: positions, rows and function."""
    is_split = np.zeros(len(rows), bool)
    if denoising.is_inside is not None:
        is_split = has_split_character(rows["target"], denoising.is_inside)
    for chosen, draw in ((~is_split, _spans_anywhere), (is_split, _spans_in_stretches)):
        if len(positions := np.flatnonzero(chosen)):
            yield positions, rows if chosen.all() else rows.take(positions), draw


def _spans_anywhere(denoising: Denoising, rows: Rows, seeds: np.ndarray) -> _Spans:
    """Draw the sizes and places of spans in texts that may be cut before any token."""
    lengths = rows["target"].lengths
    masked, spans = denoising.counts(lengths, rows.indices)
    visible = lengths - masked
    draw_sizes = _uniform_sizes if denoising.has_sentinels else _poisson_sizes
    sizes = draw_sizes(scramble(seeds, SPAN_LENGTHS), masked, spans)
    visible_before = _choose(scramble(seeds, SPAN_PLACES), visible + 1, spans)
    visible_before += np.repeat(visible.cumsum() - visible, spans)
    return _Spans(visible_before + sizes.cumsum() - sizes, sizes, masked, spans)


def _spans_in_stretches(denoising: Denoising, rows: Rows, seeds: np.ndarray) -> _Spans:
    """Draw each span's place in its stretch, among those where it covers whole characters."""
    assert denoising.is_inside is not None
    counts = denoising.counts(rows["target"].lengths, rows.indices)
    stretches = stretches_of(rows["target"], denoising.is_inside, *counts)
    is_cut, bounds, sizes, spans = stretches
    ends = np.arange(bounds[-1]) + np.repeat(sizes, np.diff(bounds))
    is_within = ends <= np.repeat(bounds[1:], np.diff(bounds))
    places = np.flatnonzero(is_within & is_cut[:-1] & is_cut.take(ends, mode="clip"))
    first_places = places.searchsorted(bounds)
    chosen = _draws(scramble(seeds, SPAN_PLACES), spans) % np.diff(first_places).astype(np.uint64)
    starts = places[first_places[:-1] + chosen.astype(np.int64)]
    return _Spans(starts, sizes, stretches.masked, spans)


def _mask(denoising: Denoising, text: Ragged, drawn: _Spans) -> dict[str, Ragged]:
    """Return each text's source and target.

    BART's source has a mask token for each span, and its target is the whole text. T5's source has
    a sentinel for each span, and its target lists each sentinel with the tokens of its span.
    """
    starts, sizes, masked, spans = drawn
    visible = text.lengths - masked
    # For each span, how many masked tokens and how many visible ones come before it.
    masked_before = sizes.cumsum() - sizes
    visible_before = starts - masked_before
    is_masked = np.zeros(len(text.values), bool)
    is_masked[np.repeat(starts, sizes) + places_in_rows(sizes)] = True

    ids = np.array(denoising.marks)
    marks = ids[places_in_rows(spans)] if denoising.has_sentinels else ids[0]
    source = Ragged(np.insert(text.values[~is_masked], visible_before, marks), visible + spans)
    if not denoising.has_sentinels:
        return {"source": source, "target": text}
    span_list = Ragged(np.insert(text.values[is_masked], masked_before, marks), masked + spans)
    target = surrounded(span_list.values, span_list.starts, span_list.lengths, [], [ids[spans]])
    return {"source": source, "target": target}


def _poisson_sizes(seeds: np.ndarray, masked: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return each span's size, if each masked token goes to a random span of its row.

    A span may get none. That is how Poisson lengths are distributed once their sum is given.
    """
    span_in_row = _draws(seeds, masked) % np.repeat(spans, masked).astype(np.uint64)
    chosen = np.repeat(spans.cumsum() - spans, masked) + span_in_row.astype(np.int64)
    return np.bincount(chosen, minlength=spans.sum())


def _uniform_sizes(seeds: np.ndarray, masked: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return each span's size, if all ways to cut a row's masked tokens are equally likely."""
    cut_counts, starts = np.maximum(spans - 1, 0), masked.cumsum() - masked
    cuts = _choose(seeds, np.maximum(masked - 1, 0), cut_counts) + 1 + np.repeat(starts, cut_counts)
    return np.diff(np.sort(np.concatenate([starts[spans > 0], cuts, [masked.sum()]])))


def _choose(seeds: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each row, `counts` different numbers below its size, in rising order."""
    numbers = places_in_rows(sizes)
    row_of_number = np.repeat(np.arange(len(sizes), dtype=np.uint64), sizes)
    # One sort shuffles all rows: the row is in a key's high bits, and the draw in its low ones.
    shuffled = np.argsort(row_of_number << 32 | _draws(seeds, sizes) >> 32, kind="stable")
    return numbers[np.sort(shuffled[numbers < np.repeat(counts, sizes)])]


def _draws(seeds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each row, that many random uint64s, which depend on its seed alone."""
    return scramble(np.repeat(seeds, counts) + places_in_rows(counts).astype(np.uint64) * ODD)
