"""Source and target joined in one row, with left-padded prompts beside it for generation."""

import numpy as np

from seqdm.batches.framed import Framed, before_column, from_column
from seqdm.batches.layout import IGNORE, Arrays, Layout
from seqdm.planning.shapes import Bucket, make_buckets
from seqdm.planning.sorting import Lengths


class DecoderOnly(Layout):
    decoder_only = True

    @property
    def labels_fill_target(self) -> bool:
        return False

    @property
    def has_source(self) -> bool:
        return not self.labelled or not (self.training or self.one_sided)

    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        row = np.maximum(source + target, 1)
        labels = (row - 1 - self._first_label(source)) * self.labelled
        return Lengths(np.zeros_like(row), row, labels)

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        return make_buckets(0, target if self.one_sided else source + target, width)

    def _widths(self, source: Framed, target: Framed) -> tuple[int, int]:
        columns, ends = self._prompt(source, target).longest or 1, source.lengths + target.lengths
        return columns * self.has_source, ends.item(ends.argmax()) or 1

    def _pad(self, source: Framed, target: Framed, columns: int, steps: int) -> tuple[Arrays, int]:
        ends, width = source.lengths + target.lengths, source.longest or 1
        ids = target.ids(steps, source.lengths)
        np.copyto(ids[:, :width], source.ids(width), "unsafe", before_column(source.lengths, width))
        row, labels = ids.astype(np.int64), np.empty(ids.shape, np.int64)
        labels.ravel()[:-1] = row.ravel()[1:]
        ignored = before_column(self._first_label(source.lengths), steps)
        if self.labelled and ends.item(ends.argmin()) == steps:
            padding, ignored[:, -1] = np.zeros(ids.shape, bool), True
        else:
            padding = from_column(ends, steps)
            np.copyto(row, self.pad_id, where=padding)
            padding[:, 0] = False
            ignored |= from_column((ends - 1) * self.labelled, steps)
        np.copyto(labels, IGNORE, where=ignored)

        prompts, gaps = np.zeros((len(row), 0), np.int64), np.zeros((len(row), 0), bool)
        if self.has_source:
            prompt = self._prompt(source, target)
            starts = columns - prompt.lengths
            gaps = before_column(starts, columns)
            prompts = np.where(gaps, self.pad_id, prompt.ids(columns, starts).astype(np.int64))
            gaps[:, -1] = False
        arrays = {
            "source_ids": prompts,
            "target_ids": row,
            "labels": labels,
            "source_padding_mask": gaps,
            "target_padding_mask": padding,
        }
        return arrays, ignored.size - int(np.count_nonzero(ignored))

    def _filler(self, rows: int, columns: int, steps: int) -> Arrays:
        gaps = np.tile(np.arange(columns) != columns - 1, (rows, 1))
        return super()._filler(rows, columns, steps) | {"source_padding_mask": gaps}

    def _first_label(self, source: np.ndarray) -> np.ndarray:
        """The first column whose next token counts in the loss."""
        if self.batching.loss_on == "all":
            return np.zeros_like(source)
        return np.maximum(source - 1, 0)

    def _prompt(self, source: Framed, target: Framed) -> Framed:
        """The source, or for one-sided text the text that is to be continued."""
        return target if self.one_sided else source
