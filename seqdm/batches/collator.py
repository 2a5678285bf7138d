"""From BatchSpecs to the fields of Batches: take the rows, frame them, and pad each batch."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Protocol

import numpy as np

from seqdm.batches.frames import Frame, Framer
from seqdm.batches.layout import Layout
from seqdm.batches.rows import Rows
from seqdm.planning.dealing import BatchSpec
from seqdm.ragged import Ragged

# A NumPy call costs more than one batch's rows do, so several batches are taken and framed at once.
_BATCHES_AT_ONCE = 32


class RowSource(Protocol):
    """Rows in memory, or the stores of a split."""

    def take(self, rows: np.ndarray) -> Rows: ...


class Collator:
    """It holds no plan and nothing for each pair, so workers stay small."""

    def __init__(
        self, layout: Layout, frames: Sequence[Frame], pad_id: int, extra_names: Sequence[str]
    ) -> None:
        self._layout, self._framer = layout, Framer(frames)
        self._pad_id, self._extra_names = pad_id, extra_names
        self._mixes_corpora = len(frames) > 1

    def collate(self, source: RowSource, specs: Iterable[BatchSpec]) -> Iterator[dict[str, Any]]:
        specs = iter(specs)
        while some := list(islice(specs, _BATCHES_AT_ONCE)):
            sizes = [len(spec.pairs) for spec in some]
            rows = source.take(np.concatenate([spec.pairs for spec in some]).astype(np.int64))
            if self._mixes_corpora:  # within a batch, the rows stand corpus by corpus
                batch_of_row = np.repeat(np.arange(len(some)), sizes)
                rows = rows.take(np.lexsort((rows.corpus_ids, batch_of_row)))
            arranged = self._layout.arrange(self._framer.frame(rows))
            yield from map(self._fields, arranged.split(sizes), some)

    def _fields(self, rows: Rows, spec: BatchSpec) -> dict[str, Any]:
        if spec.rows > len(rows):
            rows = _with_filler(rows, spec.rows - len(rows))
        fields = self._layout.pad(rows, (spec.source, spec.target), self._pad_id)
        fields["indices"], fields["corpus_ids"] = rows.indices.copy(), rows.corpus_ids.copy()
        fields["loss_scale"], fields["pad_id"] = spec.loss_scale, self._pad_id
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
