"""A layout decides how a pair's two sides stand in a batch: their lengths and their padding."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqdm.batch.rows import Rows
from seqdm.encode.store import SPANS
from seqdm.options.groups import Batching
from seqdm.options.spec import CorpusSpec
from seqdm.plan.shapes import Bucket, Lengths, make_buckets, round_up
from seqdm.ragged import Ragged, columns_before, join
from seqdm.tokenizer.factors import PAD
from seqdm.tokenizer.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    batching: Batching
    training: bool
    labelled: bool  # False in predict
    one_sided: bool  # whether no corpus has a source to read

    @property
    def labels_fill_target(self) -> bool:
        """Whether every target column has a label, so that one array of lengths serves both."""
        return False

    @abstractmethod
    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        """What each pair takes in a batch, given the columns of its two framed sides."""

    def with_answers(self, lengths: Lengths, spans: Ragged) -> Lengths:
        """The lengths, with the labels of each row that is a conversation."""
        if self.batching.loss_on == "all":
            return lengths
        starts, stops = spans.values.astype(np.int64).reshape(-1, 2).T
        owners = np.repeat(np.arange(len(spans.lengths)), spans.lengths // 2)
        counts = np.bincount(owners, stops - starts, len(spans.lengths)).astype(np.int64)
        return replace(lengths, labels=np.where(spans.lengths > 0, counts, lengths.labels))

    @abstractmethod
    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        """The fixed shapes, for sides of at most these many columns."""

    def arrange(self, rows: Rows) -> Rows:
        """Do the work on framed rows that is quicker for many batches at once."""
        return rows

    @abstractmethod
    def pad(self, rows: Rows, least: Bucket, pad_id: int) -> dict[str, Any]:
        """One batch's ids, labels, masks and `num_labels`, with at least these source and target
        columns. A row without ids is a filler row."""

    def _width(self, needed: int, least: int) -> int:
        return max(round_up(max(needed, 1), self.batching.pad_to_multiple_of), least)


def layout_of(batching: Batching, *corpora: CorpusSpec) -> Layout:
    """The layout of one corpus, or of several of one split that share their batches."""
    layout_type = EncoderDecoder if batching.has_encoder else DecoderOnly
    return layout_type(
        batching=batching,
        training=corpora[0].split == "train",
        labelled=corpora[0].split != "predict",
        one_sided=all(corpus.source_lang is None for corpus in corpora),
    )


class EncoderDecoder(Layout):
    @property
    def labels_fill_target(self) -> bool:
        return self.labelled

    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        return Lengths(source, target, target if self.labelled else np.zeros_like(target))

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        if not (self.batching.bucket_scaling and self.labelled):
            return make_buckets(source, target, width)
        ratios = lengths.target / np.maximum(lengths.source, 1).astype(np.float32)
        mean = float(ratios.sum(dtype=np.float64)) / int(np.count_nonzero(lengths.source))
        return make_buckets(source, target, width, mean)

    def pad(self, rows: Rows, least: Bucket, pad_id: int) -> dict[str, Any]:
        columns = self._width(rows["source"].longest, least[0])
        longest = rows["target"].longest
        steps = self._width(longest - 1 if self.labelled else longest, least[1])
        source_ids, source_mask = pad(rows["source"], columns, pad_id)
        target_ids, labels, target_mask = self._decoder_arrays(rows["target"], steps, pad_id)
        labelled_cells = target_mask.size - int(np.count_nonzero(target_mask))
        # Attention over a row that is all padding would give NaN.
        source_mask[:, 0] = target_mask[:, 0] = False
        fields = {
            "source_ids": source_ids,
            "target_ids": target_ids,
            "labels": labels,
            "source_padding_mask": source_mask,
            "target_padding_mask": target_mask,
            "num_labels": labelled_cells if self.labelled else 0,
        }
        if factors := rows.columns.get("source.factors"):
            fields["source_factors"], _ = pad(factors, columns, PAD)
        if factors := rows.columns.get("target.factors"):
            inputs, labels, _ = self._decoder_arrays(factors, steps, PAD)
            fields |= {"target_factors": inputs, "factor_labels": labels}
        return fields

    def _decoder_arrays(
        self, target: Ragged, steps: int, fill: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The decoder's input, its labels, and the mask of their padding."""
        if not self.labelled:
            inputs, mask = pad(target, steps, fill)
            return inputs, np.full_like(inputs, IGNORE), mask
        whole, whole_mask = pad(target, steps + 1, IGNORE)
        inputs, mask = whole[:, :-1].copy(), whole_mask[:, 1:].copy()
        inputs[mask] = fill
        return inputs, whole[:, 1:].copy(), mask


class DecoderOnly(Layout):
    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        row = np.maximum(source + target, 1)
        labels = row - 1 - self._first_label(source) if self.labelled else np.zeros_like(row)
        return Lengths(np.zeros_like(row), row, labels)

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        return make_buckets(0, target if self.one_sided else source + target, width)

    def arrange(self, rows: Rows) -> Rows:
        return rows.with_columns({"joined": join([rows["source"], rows["target"]])})

    def pad(self, rows: Rows, least: Bucket, pad_id: int) -> dict[str, Any]:
        steps = self._width(rows["joined"].longest, least[1])
        ids, mask = pad(rows["joined"], steps, pad_id)
        # A column's label is the id after it, so neither padding nor a row's last id has one.
        ignored = np.ones(mask.shape, bool)
        if self.labelled:
            ignored[:, :-1] = mask[:, 1:]
            ignored |= columns_before(self._first_label(rows["source"].lengths), steps)
            if SPANS in rows.columns and self.batching.loss_on != "all":
                _label_answers(ignored, rows[SPANS])
        labels = np.empty(ids.shape, np.int64)
        labels[:, :-1] = ids[:, 1:]
        labels[ignored] = IGNORE
        mask[:, 0] = False  # attention over a row that is all padding would give NaN
        prompts, prompt_mask = self._prompts(rows, least[0], pad_id)
        return {
            "source_ids": prompts,
            "target_ids": ids,
            "labels": labels,
            "source_padding_mask": prompt_mask,
            "target_padding_mask": mask,
            "num_labels": ignored.size - int(np.count_nonzero(ignored)),
            "decoder_only": True,
        }

    def _first_label(self, source: np.ndarray) -> np.ndarray:
        """The first column whose next token counts in the loss."""
        if self.batching.loss_on == "all":
            return np.zeros_like(source)
        return np.maximum(source - 1, 0)

    def _prompts(self, rows: Rows, least: int, pad_id: int) -> tuple[np.ndarray, np.ndarray]:
        """What a model goes on from: the source or, in predict, one-sided text itself."""
        if self.training or (self.one_sided and self.labelled):
            return np.zeros((len(rows), 0), np.int64), np.zeros((len(rows), 0), bool)
        prompts = rows["target" if self.one_sided else "source"]
        ids, mask = pad(prompts, self._width(prompts.longest, least), pad_id, left=True)
        mask[:, -1] = False
        return ids, mask


def _label_answers(ignored: np.ndarray, spans: Ragged) -> None:
    """In each row that is a conversation, give a label to the answers' tokens and no others."""
    ignored[spans.lengths > 0] = True
    rows = np.repeat(np.arange(len(ignored)), spans.lengths // 2).tolist()
    for row, (start, stop) in zip(rows, spans.values.reshape(-1, 2).tolist(), strict=True):
        ignored[row, start - 1 : stop - 1] = False


IGNORE = -100  # the label of a cell that has no loss


def pad(
    rows: Ragged, width: int, fill: int, *, left: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The rows as int64 of shape (rows, width), and a mask that is True at the padding."""
    values, lengths = rows
    shape = len(lengths), width, *values.shape[1:]
    if len(values) == len(lengths) * width:  # as in most batches of a large, sorted corpus
        return values.reshape(shape).astype(np.int64), np.zeros(shape[:2], bool)
    used = columns_before(lengths, width)
    used = used[:, ::-1] if left else used
    padded = np.full(shape, fill, np.int64)
    padded[used] = values.astype(np.int64)
    return padded, np.ascontiguousarray(~used)


def with_trained_layout(batching: Batching, vocabulary: Vocabulary) -> Batching:
    """The batching under the layout that the vocabulary was used with, if that is known."""
    trained: Any = vocabulary.layout or ("decoder_only" if vocabulary.chat_template else "")
    return replace(batching, layout=trained) if trained else batching
