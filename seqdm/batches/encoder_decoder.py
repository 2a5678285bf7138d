"""The source in one row, and the target in another as the decoder's input and its labels."""

import numpy as np

from seqdm.batches.framed import Framed
from seqdm.batches.layout import IGNORE, Arrays, Layout
from seqdm.planning.shapes import Bucket, make_buckets
from seqdm.planning.sorting import Lengths
from seqdm.tokenization.factors import PAD


class EncoderDecoder(Layout):
    decoder_only = False

    @property
    def labels_fill_target(self) -> bool:
        return self.labelled

    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        return Lengths(source, target, target * self.labelled)

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        if not (self.batching.bucket_scaling and self.labelled):
            return make_buckets(source, target, width)
        ratios = lengths.target / np.maximum(lengths.source, 1).astype(np.float32)
        mean = float(ratios.sum(dtype=np.float64)) / int(np.count_nonzero(lengths.source))
        return make_buckets(source, target, width, mean)

    def _widths(self, source: Framed, target: Framed) -> tuple[int, int]:
        return source.longest or 1, target.longest or 1

    def _pad(self, source: Framed, target: Framed, columns: int, steps: int) -> tuple[Arrays, int]:
        source_mask, target_mask = source.padding(columns), target.padding(steps)
        unlabelled = target_mask if self.labelled else np.ones_like(target_mask)
        whole, count = target.ids(steps + 1), target_mask.size
        arrays = {
            "source_ids": source.ids(columns).astype(np.int64),
            "target_ids": whole[:, :-1].astype(np.int64),
            "labels": whole[:, 1:].astype(np.int64),
            "source_padding_mask": source_mask,
            "target_padding_mask": target_mask,
        }
        if source.shortest < columns:
            np.copyto(arrays["source_ids"], self.pad_id, where=source_mask)
        if target.shortest < steps or not self.labelled:
            np.copyto(arrays["target_ids"], self.pad_id, where=target_mask)
            np.copyto(arrays["labels"], IGNORE, where=unlabelled)
            count -= int(np.count_nonzero(unlabelled))
        if self.factor_counts["source"]:
            labels = source.factors(columns)
            arrays["source_factors"] = np.where(source_mask[..., None], PAD, labels)
        if self.factor_counts["target"]:
            labels = target.factors(steps + 1)
            arrays["target_factors"] = np.where(target_mask[..., None], PAD, labels[:, :-1])
            arrays["factor_labels"] = np.where(unlabelled[..., None], IGNORE, labels[:, 1:])
        return arrays, count

    def _filler(self, rows: int, columns: int, steps: int) -> Arrays:
        arrays = super()._filler(rows, columns, steps)
        if count := self.factor_counts["source"]:
            arrays["source_factors"] = np.full((rows, columns, count), PAD, np.int64)
        if count := self.factor_counts["target"]:
            arrays["target_factors"] = np.full((rows, steps, count), PAD, np.int64)
            arrays["factor_labels"] = np.full((rows, steps, count), IGNORE, np.int64)
        return arrays
