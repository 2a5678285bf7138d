"""What every layout does: tell the room that a pair takes, and pad Pairs into a batch's arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from seqdm.batches.framed import Framed
from seqdm.batches.pairs import Pairs
from seqdm.planning.dealing import BatchSpec
from seqdm.planning.options import Batching
from seqdm.planning.shapes import Bucket, round_up
from seqdm.planning.sorting import Lengths

IGNORE = -100
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    decoder_only: ClassVar[bool]

    batching: Batching
    pad_id: int
    factor_counts: dict[str, int]
    training: bool
    labelled: bool  # False in predict
    one_sided: bool

    @property
    @abstractmethod
    def labels_fill_target(self) -> bool:
        """Whether every target column has a label."""

    @property
    def has_source(self) -> bool:
        """Whether a batch has source columns."""
        return True

    @abstractmethod
    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        """From the columns of each framed side, what each pair takes in a batch."""

    @abstractmethod
    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        """The fixed shapes, for sides of at most these many columns."""

    def collate(self, pairs: Pairs | None, spec: BatchSpec) -> dict[str, Any]:
        """The fields of a Batch. There is one gather a side and corpus, and no loop over rows."""
        fields: dict[str, Any] = {}
        labels = 0
        if pairs:
            columns, steps = self._rounded(*self._widths(pairs.source, pairs.target), spec)
            fields, labels = self._pad(pairs.source, pairs.target, columns, steps)
            fields.update(indices=pairs.indices, corpus_ids=pairs.corpus_ids)
        else:
            columns, steps = self._rounded(int(self.has_source), 1, spec)
        if spec.rows > len(spec.pairs):
            filler = self._filler(spec.rows - len(spec.pairs), columns, steps)
            fields = filler | {key: np.concatenate([fields[key], filler[key]]) for key in fields}
        fields.update(
            num_labels=labels,
            loss_scale=spec.loss_scale,
            pad_id=self.pad_id,
            decoder_only=self.decoder_only,
        )
        return fields

    def _rounded(self, columns: int, steps: int, spec: BatchSpec) -> tuple[int, int]:
        if (multiple := self.batching.pad_to_multiple_of) == 1 and not spec.target:
            return columns, steps
        columns, steps = round_up(columns, multiple), round_up(steps, multiple)
        return max(columns, spec.source), max(steps, spec.target)

    @abstractmethod
    def _widths(self, source: Framed, target: Framed) -> tuple[int, int]:
        """The source and target columns that these rows need."""

    @abstractmethod
    def _pad(self, source: Framed, target: Framed, columns: int, steps: int) -> tuple[Arrays, int]:
        """The rows, and the count of their labels."""

    def _filler(self, rows: int, columns: int, steps: int) -> Arrays:
        """Rows without labels. Each has one unmasked cell, or attention over it would be NaN."""
        return {
            "source_ids": np.full((rows, columns), self.pad_id, np.int64),
            "target_ids": np.full((rows, steps), self.pad_id, np.int64),
            "labels": np.full((rows, steps), IGNORE, np.int64),
            "source_padding_mask": np.tile(np.arange(columns) != 0, (rows, 1)),
            "target_padding_mask": np.tile(np.arange(steps) != 0, (rows, 1)),
            "indices": np.full(rows, -1, np.int64),
            "corpus_ids": np.full(rows, -1, np.int64),
        }
