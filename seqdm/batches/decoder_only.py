"""Source and target joined in one row, with left-padded prompts beside it for generation."""

import numpy as np

from seqdm.batches.framed import Framed
from seqdm.batches.layout import IGNORE, Arrays, Layout
from seqdm.planning.shapes import Bucket, make_buckets
from seqdm.planning.sorting import Lengths


class DecoderOnly(Layout):
    decoder_only = True

    @property
    def labels_fill_target(self) -> bool:
        return False

    @property
    def _has_prompts(self) -> bool:
        return not self.labelled or not (self.training or self.one_sided)

    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        row = np.maximum(source + target, 1)
        labels = (row - 1 - self._first_label(source)) * self.labelled
        return Lengths(np.zeros_like(row), row, labels)

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        return make_buckets(0, target if self.one_sided else source + target, width)

    def _widths(self, framed: list[tuple[Framed, Framed]]) -> tuple[int, int]:
        columns = steps = 1
        for source, target in framed:
            columns = max(columns, self._prompt(source, target).longest)
            steps = max(steps, int((source.lengths + target.lengths).max()))
        return columns * self._has_prompts, steps

    def _pad(self, source: Framed, target: Framed, columns: int, steps: int) -> tuple[Arrays, int]:
        step, middle = np.arange(steps), source.lengths[:, None]
        ends = middle + target.lengths[:, None]
        row = np.where(step < middle, source.ids(steps), target.ids(steps, source.lengths))
        row = np.where(step < ends, row.astype(np.int64), self.pad_id)
        counted = (step >= self._first_label(middle)) & (step < ends - 1) & self.labelled

        prompts, gaps = np.zeros((len(row), 0), np.int64), np.zeros((len(row), 0), bool)
        if self._has_prompts:
            prompt = self._prompt(source, target)
            starts = columns - prompt.lengths
            gaps = np.arange(columns) < starts[:, None]
            prompts = np.where(gaps, self.pad_id, prompt.ids(columns, starts).astype(np.int64))
            gaps[:, -1] = False
        arrays = {
            "source_ids": prompts,
            "target_ids": row,
            "labels": np.where(counted, np.roll(row, -1, axis=1), IGNORE),
            "source_padding_mask": gaps,
            "target_padding_mask": step >= np.maximum(ends, 1),
        }
        return arrays, int(np.count_nonzero(counted))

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
