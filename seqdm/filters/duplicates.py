"""Drop each pair that would give the same row as an earlier one that is kept."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from seqdm.encode.corpus import KEPT, EncodedCorpus
from seqdm.filters.rule import Rule, mask_of
from seqdm.hashing import digest_value
from seqdm.prepared.pair_hashes import pair_keys, side_hashes


class Duplicates(Rule):
    reason, option = "duplicate", "deduplicate"
    remedy = "Check that no corpus is listed twice."

    def key(self) -> list[str]:
        return list(map(_context, self.corpora))

    def drops(self, at: int, block: slice) -> np.ndarray:
        return mask_of(self._repeats[at], block)

    @cached_property
    def _repeats(self) -> dict[int, np.ndarray]:
        """The rows to drop from each corpus. They are found at once, since no block can tell."""
        groups = defaultdict(list)
        for at, corpus in enumerate(self.corpora):
            groups[_context(corpus)].append(at)
        return {at: rows for group in groups.values() for at, rows in self._repeats_in(group)}

    def _repeats_in(self, group: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        repeated = self._repeated_keys(group)
        suspects = [self._rows_with_keys(at, repeated) for at in group]
        hashes = np.concatenate(
            [_row_hashes(self.corpora[at], rows) for at, rows in zip(group, suspects, strict=True)],
            axis=1,
        )
        order = np.lexsort(hashes)  # it is stable, so the first of equal pairs stays first
        again = np.zeros(len(order), bool)
        again[order[1:]] = (hashes[:, order[1:]] == hashes[:, order[:-1]]).all(axis=0)
        verdicts = np.split(again, np.cumsum(list(map(len, suspects)))[:-1])
        for at, rows, verdict in zip(group, suspects, verdicts, strict=True):
            yield at, rows[verdict]

    def _repeated_keys(self, group: list[int]) -> np.ndarray:
        keys, filled = np.empty(sum(len(self.corpora[at]) for at in group), np.uint64), 0
        for at in group:
            for _, found in self._kept_keys(at):
                keys[filled : filled + len(found)] = found
                filled += len(found)
        keys = keys[:filled]
        keys.sort()
        return np.unique(keys[1:][keys[1:] == keys[:-1]])

    def _rows_with_keys(self, at: int, wanted: np.ndarray) -> np.ndarray:
        found = [np.zeros(0, np.int64)]
        for rows, keys in self._kept_keys(at) if len(wanted) else ():
            found.append(rows[wanted.take(np.searchsorted(wanted, keys), mode="clip") == keys])
        return np.concatenate(found)

    def _kept_keys(self, at: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that the earlier rules keep and their keys, a block at a time."""
        store = self.corpora[at].store
        for block in store.blocks():
            rows = np.flatnonzero(self.candidates.reasons[at][block] == KEPT) + block.start
            yield rows, pair_keys(store, rows)


def _context(corpus: EncodedCorpus) -> str:
    """Pairs can be duplicates only if their corpora agree in languages and template."""
    langs = corpus.spec.source_lang, corpus.spec.target_lang
    frame, denoising = [corpus.frame.heads, corpus.frame.tails], corpus.template.denoising
    return digest_value([langs, corpus.template.wording.key, frame, repr(denoising)])


def _row_hashes(corpus: EncodedCorpus, rows: np.ndarray) -> np.ndarray:
    """(hashes, rows): those of both sides, and one of any further columns."""
    store, hashes = corpus.store, side_hashes(corpus.store, rows)
    return np.stack(
        [*hashes, store["columns.hashes"][rows]] if "columns.hashes" in store else hashes
    )
