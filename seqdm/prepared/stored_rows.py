"""Take Rows out of the stores of a split."""

import numpy as np

from seqdm.batches.rows import Rows
from seqdm.corpus.options import SIDES
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.ragged import Ragged
from seqdm.tokenization.factors import factor_keys


class StoredRows:
    """The pairs of several corpora, numbered through all of them, dropped pairs included.

    It holds neither a tokenizer nor a filter's result, so a spawned worker is sent little.
    """

    def __init__(self, corpora: list[PreparedCorpus]) -> None:
        self._stores = [corpus.store for corpus in corpora]
        self._rooms = [corpus.room for corpus in corpora]
        vocabulary = corpora[0].template.vocabulary
        self._factor_counts = {side: len(factor_keys(vocabulary, side)) for side in SIDES}
        self.firsts = np.cumsum([0, *map(len, corpora)])  # each corpus's first pair, then the total

    def take(self, pairs: np.ndarray) -> Rows:
        if len(self._stores) == 1 or not len(pairs):
            return self._take_from(0, pairs)
        owners = self.firsts.searchsorted(pairs, "right") - 1
        order = owners.argsort(kind="stable")
        present, starts = np.unique(owners[order], return_index=True)
        shares = zip(present.tolist(), np.split(pairs[order], starts[1:]), strict=True)
        parts = [self._take_from(at, share - self.firsts[at]) for at, share in shares]
        return Rows.concatenate(parts).take(order.argsort())

    def _take_from(self, at: int, rows: np.ndarray) -> Rows:
        store, room, columns = self._stores[at], self._rooms[at], {}
        for side in SIDES:
            starts, lengths = store.spans(side, rows)
            if side in room:
                lengths = np.minimum(lengths, room[side])
            columns[side] = Ragged.gather(store.values(f"{side}.ids"), starts, lengths)
            if count := self._factor_counts[side]:
                labels = store.values(f"{side}.factors").reshape(-1, count)
                columns[f"{side}.factors"] = Ragged.gather(labels, starts, lengths)
        extras = store.extras[rows] if "extras" in store else np.zeros((len(rows), 0))
        return Rows(columns, np.full(len(rows), at), store.numbers(rows), extras)
