"""Hide spans of monolingual texts, which gives their rows a source and a target.

Unlike a `Change`, it applies in every split, and the lengths that it gives are known beforehand.
"""

import numpy as np

from seqdm.augment.change import SPAN_LENGTHS, SPAN_PLACES, keys_of
from seqdm.batch.rows import Rows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.denoising import Denoising
from seqdm.encode.frame import surrounded
from seqdm.hashing import ODD, scramble
from seqdm.options.corpus import SIDES
from seqdm.ragged import Ragged, places_in_rows, stack


class Denoiser:
    def __init__(self, corpora: list[EncodedCorpus], seed: int) -> None:
        self._seed = seed
        self._denoised = {
            at: (corpus.template.denoising, corpus.frame)
            for at, corpus in enumerate(corpora)
            if corpus.template.denoising
        }

    def apply(self, rows: Rows, epoch: int) -> Rows:
        """Give each denoised row its two sides and their frames. Until then it is a bare target."""
        places, made = [], []
        for at in np.intersect1d(rows.corpus_ids, [*self._denoised]) if self._denoised else ():
            denoising, frame = self._denoised[at]
            places.append(np.flatnonzero(rows.corpus_ids == at))
            some = rows.take(places[-1])
            sides = _hide(denoising, some, keys_of(some, epoch, self._seed))
            made.append({side: frame.around(side, sides[side]) for side in SIDES})
        if not made:
            return rows
        columns = {side: stack([one[side] for one in made]) for side in SIDES}
        return rows.with_rows(np.concatenate(places), columns)


def _hide(denoising: Denoising, rows: Rows, keys: np.ndarray) -> dict[str, Ragged]:
    text = rows["target"]
    hidden, spans = denoising.counts(text.lengths, rows.indices)
    left = text.lengths - hidden
    cut_up = _cut_anywhere if denoising.has_sentinels else _dealt_out
    sizes = cut_up(scramble(keys, SPAN_LENGTHS), hidden, spans)
    # For each span, how many tokens that are left and how many hidden ones come before it.
    left_before = _choose(scramble(keys, SPAN_PLACES), left + 1, spans)
    left_before += np.repeat(left.cumsum() - left, spans)
    hidden_before = sizes.cumsum() - sizes
    is_hidden = np.zeros(len(text.values), bool)
    is_hidden[np.repeat(left_before + hidden_before, sizes) + places_in_rows(sizes)] = True

    ids = np.array(denoising.marks)
    marks = ids[places_in_rows(spans)] if denoising.has_sentinels else ids[0]
    source = Ragged(np.insert(text.values[~is_hidden], left_before, marks), left + spans)
    if not denoising.has_sentinels:
        return {"source": source, "target": text}
    listed = Ragged(np.insert(text.values[is_hidden], hidden_before, marks), hidden + spans)
    target = surrounded(listed.values, listed.starts, listed.lengths, [], [ids[spans]])
    return {"source": source, "target": target}


def _dealt_out(keys: np.ndarray, hidden: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each span's size, if each hidden token goes to any of its row's spans. A span may get none.

    That is how Poisson lengths are distributed once their sum is given.
    """
    own = _draws(keys, hidden) % np.repeat(spans, hidden).astype(np.uint64)
    chosen = np.repeat(spans.cumsum() - spans, hidden) + own.astype(np.int64)
    return np.bincount(chosen, minlength=spans.sum())


def _cut_anywhere(keys: np.ndarray, hidden: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each span's size, if all ways to cut a row's hidden tokens into spans are equally likely."""
    inner, starts = np.maximum(spans - 1, 0), hidden.cumsum() - hidden
    cuts = _choose(keys, np.maximum(hidden - 1, 0), inner) + 1 + np.repeat(starts, inner)
    return np.diff(np.sort(np.concatenate([starts[spans > 0], cuts, [hidden.sum()]])))


def _choose(keys: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row, `counts` different numbers below its size, in rising order."""
    owners, places = np.repeat(np.arange(len(sizes), dtype=np.uint64), sizes), places_in_rows(sizes)
    shuffled = np.argsort(owners << 32 | _draws(keys, sizes) >> 32, kind="stable")
    return places[np.sort(shuffled[places < np.repeat(counts, sizes)])]


def _draws(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row, that many uint64s, which depend on its key alone."""
    return scramble(np.repeat(keys, counts) + places_in_rows(counts).astype(np.uint64) * ODD)
