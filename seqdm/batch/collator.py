"""From BatchSpecs to the fields of Batches: take the framed rows, and pad each batch."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

import numpy as np

from seqdm.batch.layout import Layout
from seqdm.batch.rows import Rows
from seqdm.options.spec import REJECTED
from seqdm.plan.shapes import Bucket
from seqdm.plan.sharding import BatchSpec
from seqdm.ragged import Ragged

# A NumPy call costs more than one batch's rows do, so several batches are taken at once.
_BATCHES_AT_ONCE = 100


class RowSource(Protocol):
    """Pairs that are numbered through all of a split's corpora, in its stores or in memory."""

    @property
    def firsts(self) -> np.ndarray:
        """The number of each corpus's first pair, and then the number of all pairs."""

    def take(self, pairs: np.ndarray) -> Rows:
        """The rows of these pairs, with their special ids."""


class Collator:
    """It holds no plan and nothing for each pair, so workers stay small."""

    def __init__(
        self, layout: Layout, pad_id: int, extra_names: Sequence[str], given_targets: int
    ) -> None:
        self._layout, self._pad_id, self._extra_names = layout, pad_id, extra_names
        self._given_targets = given_targets

    def collate(self, source: RowSource, specs: Iterable[BatchSpec]) -> Iterator[dict[str, Any]]:
        specs = iter(specs)
        while some := list(islice(specs, _BATCHES_AT_ONCE)):
            sizes = [len(spec.pairs) for spec in some]
            pairs = np.concatenate([spec.pairs for spec in some]).astype(np.int64)
            if len(source.firsts) > 2:  # within a batch, the rows stand corpus by corpus
                owners = source.firsts.searchsorted(pairs, "right")
                pairs = pairs[np.lexsort((owners, np.repeat(np.arange(len(some)), sizes)))]
            arranged = self._layout.arrange(source.take(pairs))
            yield from map(self._fields, arranged.split(sizes), some)

    def _fields(self, rows: Rows, spec: BatchSpec) -> dict[str, Any]:
        if spec.rows > len(rows):
            rows = _with_filler(rows, spec.rows - len(rows))
        least = spec.source, spec.target
        if REJECTED not in rows.columns:
            return self._padded(rows, least, spec)
        both = [rows, self._layout.arrange(rows.with_columns({"target": rows[REJECTED]}))]
        padded = [self._padded(one, least, spec) for one in both]
        widths = [fields["target_ids"].shape[1] for fields in padded]
        if widths[0] != widths[1]:
            narrower = widths.index(min(widths))
            padded[narrower] = self._padded(both[narrower], (spec.source, max(widths)), spec)
        chosen, worse = padded
        return chosen | {"rejected": worse}

    def _padded(self, rows: Rows, least: Bucket, spec: BatchSpec) -> dict[str, Any]:
        fields = self._layout.pad(rows, least, self._pad_id)
        fields["indices"], fields["corpus_ids"] = rows.indices.copy(), rows.corpus_ids.copy()
        fields["loss_scale"], fields["pad_id"] = spec.loss_scale, self._pad_id
        fields["pair_scale"], fields["given_targets"] = spec.pair_scale, self._given_targets
        if self._extra_names:
            values = rows.extras.T.astype(np.float32, order="C")
            fields["extras"] = dict(zip(self._extra_names, values, strict=True))
        return fields


def _with_filler(rows: Rows, count: int) -> Rows:
    """Append rows that hold no ids and belong to no pair."""
    lengths, nowhere = np.zeros(count, np.int64), np.full(count, -1)
    columns = {name: Ragged(column.values[:0], lengths) for name, column in rows.columns.items()}
    filler = Rows(columns, nowhere, nowhere, np.zeros((count, rows.extras.shape[1])))
    return Rows.concatenate([rows, filler])
