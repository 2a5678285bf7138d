"""Take Rows out of the stores of a split."""

import numpy as np

from seqdm.batches.frames import NO_FRAME
from seqdm.batches.rows import Rows
from seqdm.corpus.options import SIDES
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.tokenization.factors import factor_keys


class StoredRows:
    """The pairs of several corpora, numbered through all of them, dropped pairs included.

    It holds neither a tokenizer nor a filter's result, so a spawned worker is sent little.
    """

    def __init__(self, corpora: list[PreparedCorpus], *, framed: bool = True) -> None:
        self._frames = [corpus.frame if framed else NO_FRAME for corpus in corpora]
        self._stores = [corpus.store for corpus in corpora]
        self._rooms = [corpus.room for corpus in corpora]
        vocabulary = corpora[0].template.vocabulary
        self._factor_counts = {side: len(factor_keys(vocabulary, side)) for side in SIDES}
        self.firsts = np.cumsum([0, *map(len, corpora)])  # each corpus's first pair, then the total

    def take(self, pairs: np.ndarray) -> Rows:
        if len(self._stores) == 1 or not len(pairs):
            return self._take_from(0, pairs)
        owners = self.firsts.searchsorted(pairs, "right") - 1
        order = owners.astype(np.min_scalar_type(len(self._stores))).argsort(kind="stable")
        shares = np.split(pairs[order], np.bincount(owners).cumsum()[:-1])
        parts = [
            self._take_from(at, share - self.firsts[at])
            for at, share in enumerate(shares)
            if len(share)
        ]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return Rows.concatenate(parts).take(places)

    def _take_from(self, at: int, rows: np.ndarray) -> Rows:
        store, room, frame, columns = self._stores[at], self._rooms[at], self._frames[at], {}
        for side in SIDES:
            starts, lengths = store.spans(side, rows)
            if side in room:
                lengths = np.minimum(lengths, room[side])
            columns[side] = frame.around(side, store.values(f"{side}.ids"), starts, lengths)
            if count := self._factor_counts[side]:
                labels = store.values(f"{side}.factors").reshape(-1, count)
                columns[f"{side}.factors"] = frame.around(
                    f"{side}.factors", labels, starts, lengths
                )
        extras = store.extras[rows] if "extras" in store else np.zeros((len(rows), 0))
        return Rows(columns, np.full(len(rows), at), store.numbers(rows), extras)
