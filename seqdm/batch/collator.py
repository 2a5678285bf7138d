"""Pad rows into the fields of batches, as NumPy arrays.

The `Collator` does what all batches have in common. A `Layout` decides how a pair's two sides stand
in a batch, and so also how many columns and labels the planner must count for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from seqdm.batch.rows import Rows, RowSource, stored_spans, target_columns
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import SPANS
from seqdm.encode.template import Frame
from seqdm.options.groups import Batching
from seqdm.options.limits import Limits
from seqdm.options.spec import REJECTED, CorpusSpec
from seqdm.plan.shapes import Bucket, Lengths, make_buckets, round_up
from seqdm.plan.sharding import BatchSpec
from seqdm.ragged import Ragged, columns_before, join
from seqdm.tokenizer.factors import PAD
from seqdm.tokenizer.vocabulary import Vocabulary

IGNORE = -100  # the label of a cell that has no loss
Fields = dict[str, Any]  # the arguments of a Batch, with arrays in place of tensors

# A NumPy call costs more than one batch's rows do, so several batches are read at once.
_BATCHES_AT_ONCE = 100


class Collator:
    """Builds the batches that BatchSpecs describe. It holds no plan, so workers stay small."""

    def __init__(
        self,
        layout: "Layout",
        pad_id: int,
        extra_names: Sequence[str],
        given_targets: int,
        first_corpus_id: int = 0,
    ) -> None:
        self._layout, self._pad_id, self._extra_names = layout, pad_id, extra_names
        self._given_targets, self._first_corpus_id = given_targets, first_corpus_id

    def collate(self, source: RowSource, specs: Iterable[BatchSpec]) -> Iterator[Fields]:
        """Yield the fields of a batch for each spec."""
        specs = iter(specs)
        while block := list(islice(specs, _BATCHES_AT_ONCE)):
            sizes = [len(spec.pairs) for spec in block]
            pairs = np.concatenate([spec.pairs for spec in block]).astype(np.int64)
            if len(source.corpus_starts) > 2:  # within a batch, the rows stand corpus by corpus
                corpus_of_pair = source.corpus_starts.searchsorted(pairs, "right")
                batch_of_pair = np.repeat(np.arange(len(block)), sizes)
                pairs = pairs[np.lexsort((corpus_of_pair, batch_of_pair))]
            rows = self._layout.arrange(source.take(pairs))
            # Only now, since a row's random choices and its store go by its id within the source.
            rows = replace(rows, corpus_ids=rows.corpus_ids + self._first_corpus_id)
            yield from map(self._batch, rows.split(sizes), block)

    def _batch(self, rows: Rows, spec: BatchSpec) -> Fields:
        if spec.rows > len(rows):
            rows = rows.with_filler(spec.rows - len(rows))
        fields = self._pad(rows, spec)
        if REJECTED not in rows.columns:
            return fields

        # The rejected targets make a second batch. The narrower is padded again, to the same shape.
        rejected_rows = self._layout.arrange(rows.with_columns({"target": rows[REJECTED]}))
        rejected = self._pad(rejected_rows, spec)
        width, rejected_width = fields["target_ids"].shape[1], rejected["target_ids"].shape[1]
        if width < rejected_width:
            fields = self._pad(rows, spec._replace(target=rejected_width))
        elif rejected_width < width:
            rejected = self._pad(rejected_rows, spec._replace(target=width))
        return fields | {"rejected": rejected}

    def _pad(self, rows: Rows, spec: BatchSpec) -> Fields:
        fields = self._layout.pad(rows, (spec.source, spec.target), self._pad_id)
        fields["indices"], fields["corpus_ids"] = rows.indices.copy(), rows.corpus_ids.copy()
        fields["loss_scale"], fields["pair_scale"] = spec.loss_scale, spec.pair_scale
        fields["pad_id"], fields["given_targets"] = self._pad_id, self._given_targets
        if self._extra_names:
            values = rows.extras.T.astype(np.float32, order="C")
            fields["extras"] = dict(zip(self._extra_names, values, strict=True))
        return fields


def layout_of(batching: Batching, *specs: CorpusSpec) -> "Layout":
    """Return the layout of one corpus, or of several of one split that share their batches."""
    layout_type = EncoderDecoder if batching.has_encoder else DecoderOnly
    return layout_type(
        batching=batching,
        training=specs[0].split == "train",
        labelled=specs[0].split != "predict",
        one_sided=all(spec.source_lang is None for spec in specs),
        targets=target_columns(specs[0]),
    )


def with_trained_layout(batching: Batching, vocabulary: Vocabulary) -> Batching:
    """Return the batching with the layout that the vocabulary was used with, if that is known."""
    trained: Any = vocabulary.layout or ("decoder_only" if vocabulary.chat_template else "")
    return replace(batching, layout=trained) if trained else batching


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    """How a pair's two sides stand in a batch. What it measures is exactly what it pads."""

    batching: Batching
    training: bool
    labelled: bool  # False in predict
    one_sided: bool  # whether no corpus has a source to read
    targets: tuple[str, ...]  # the columns that are served as a target, all in the same shape

    @property
    def labels_fill_target(self) -> bool:
        """Whether every target column has a label, so that one array of lengths serves both."""
        return False

    @abstractmethod
    def lengths(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        """Return what each pair takes in a batch, given the columns of its two framed sides."""

    @abstractmethod
    def buckets(self, limits: Limits, width: int, lengths: Lengths) -> list[Bucket]:
        """Return the fixed shapes, `width` apart, for rows within these limits."""

    @abstractmethod
    def pad(self, rows: Rows, min_columns: Bucket, pad_id: int) -> Fields:
        """Return a batch's ids, labels, masks and `num_labels`. A row without ids is a filler."""

    def arrange(self, rows: Rows) -> Rows:
        """Return the rows ready for `pad`. This is the work that is quicker for many batches."""
        return rows

    def measure_stored(self, corpus: EncodedCorpus, block: slice) -> Lengths:
        """Return what each of a block of stored pairs takes in a batch, without reading its ids."""
        targets = [corpus.widths(name, block) for name in self.targets]
        return self._measure(corpus.widths("source", block), targets, stored_spans(corpus, block))

    def measure_rows(self, rows: Rows, frame: Frame) -> Lengths:
        """Return what each of these framed rows takes in a batch."""
        shift = 1 if frame.shifted else 0
        targets = [rows[name].lengths - shift for name in self.targets]
        return self._measure(rows["source"].lengths, targets, rows.columns.get(SPANS))

    def _measure(
        self, source: np.ndarray, targets: list[np.ndarray], spans: Ragged | None
    ) -> Lengths:
        """Return the columns that the longest target needs, and the labels of the first."""
        lengths = self.lengths(source, targets[0])
        for target in targets[1:]:
            columns = np.maximum(lengths.target, self.lengths(source, target).target)
            lengths = replace(lengths, target=columns)
        if spans is None or self.batching.loss_on == "all":
            return lengths
        # A row that has spans has labels in them alone.
        span_rows, starts, stops = _unpack_spans(spans)
        in_spans = np.bincount(span_rows, stops - starts, len(source)).astype(np.int64)
        return replace(lengths, labels=np.where(spans.lengths > 0, in_spans, lengths.labels))

    def _columns(self, needed: int, minimum: int) -> int:
        return max(round_up(max(needed, 1), self.batching.pad_to_multiple_of), minimum)


class EncoderDecoder(Layout):
    """Source and target in separate rows. The labels are the decoder's input, shifted by one."""

    @property
    def labels_fill_target(self) -> bool:
        return self.labelled and len(self.targets) == 1

    def lengths(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        return Lengths(source, target, target if self.labelled else np.zeros_like(target))

    def buckets(self, limits: Limits, width: int, lengths: Lengths) -> list[Bucket]:
        if not (self.batching.bucket_scaling and self.labelled):
            return make_buckets(limits.source, limits.target, width)
        # A dropped pair has lengths of 0, and so does not count in the mean.
        ratios = lengths.target / np.maximum(lengths.source, 1).astype(np.float32)
        mean = float(ratios.sum(dtype=np.float64)) / int(np.count_nonzero(lengths.source))
        return make_buckets(limits.source, limits.target, width, mean)

    def pad(self, rows: Rows, min_columns: Bucket, pad_id: int) -> Fields:
        columns = self._columns(rows["source"].longest, min_columns[0])
        longest = rows["target"].longest
        steps = self._columns(longest - 1 if self.labelled else longest, min_columns[1])
        source_ids, source_mask = _padded(rows["source"], columns, pad_id)
        target_ids, labels, target_mask = self._decoder_arrays(rows["target"], steps, pad_id)
        target_tokens = target_mask.size - int(np.count_nonzero(target_mask))
        # Attention over a row that is all padding would give NaN.
        source_mask[:, 0] = target_mask[:, 0] = False
        fields = {
            "source_ids": source_ids,
            "target_ids": target_ids,
            "labels": labels,
            "source_padding_mask": source_mask,
            "target_padding_mask": target_mask,
            "num_labels": target_tokens if self.labelled else 0,
        }
        if factors := rows.columns.get("source.factors"):
            fields["source_factors"], _ = _padded(factors, columns, PAD)
        if factors := rows.columns.get("target.factors"):
            inputs, labels, _ = self._decoder_arrays(factors, steps, PAD)
            fields |= {"target_factors": inputs, "factor_labels": labels}
        return fields

    def _decoder_arrays(
        self, target: Ragged, steps: int, fill: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the decoder's input, its labels, and the mask of their padding."""
        if not self.labelled:
            inputs, mask = _padded(target, steps, fill)
            return inputs, np.full_like(inputs, IGNORE), mask
        whole, whole_mask = _padded(target, steps + 1, IGNORE)
        inputs, mask = whole[:, :-1].copy(), whole_mask[:, 1:].copy()
        inputs[mask] = fill
        return inputs, whole[:, 1:].copy(), mask


class DecoderOnly(Layout):
    """Source and target joined in one row, which counts as the batch's target."""

    def lengths(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        row = np.maximum(source + target, 1)
        labels = row - 1 - self._first_label(source) if self.labelled else np.zeros_like(row)
        return Lengths(np.zeros_like(row), row, labels)

    def buckets(self, limits: Limits, width: int, lengths: Lengths) -> list[Bucket]:
        return make_buckets(0, limits.target if self.one_sided else limits.joined, width)

    def arrange(self, rows: Rows) -> Rows:
        return rows.with_columns({"joined": join([rows["source"], rows["target"]])})

    def pad(self, rows: Rows, min_columns: Bucket, pad_id: int) -> Fields:
        steps = self._columns(rows["joined"].longest, min_columns[1])
        ids, mask = _padded(rows["joined"], steps, pad_id)
        ignored = self._ignored_cells(rows, mask)
        labels = np.empty(ids.shape, np.int64)
        labels[:, :-1] = ids[:, 1:]
        labels[ignored] = IGNORE
        mask[:, 0] = False  # attention over a row that is all padding would give NaN
        prompts, prompt_mask = self._prompts(rows, min_columns[0], pad_id)
        return {
            "source_ids": prompts,
            "target_ids": ids,
            "labels": labels,
            "source_padding_mask": prompt_mask,
            "target_padding_mask": mask,
            "num_labels": ignored.size - int(np.count_nonzero(ignored)),
            "decoder_only": True,
        }

    def _ignored_cells(self, rows: Rows, padding: np.ndarray) -> np.ndarray:
        """Return a mask that is True at each cell without a label."""
        ignored = np.ones(padding.shape, bool)
        if not self.labelled:
            return ignored
        # A column's label is the id after it, so neither padding nor a row's last id has one.
        ignored[:, :-1] = padding[:, 1:]
        ignored |= columns_before(self._first_label(rows["source"].lengths), padding.shape[1])
        spans = rows.columns.get(SPANS)
        if spans is not None and self.batching.loss_on != "all":
            ignored[spans.lengths > 0] = True
            unpacked = (values.tolist() for values in _unpack_spans(spans))
            for row, start, stop in zip(*unpacked, strict=True):
                ignored[row, start - 1 : stop - 1] = False
        return ignored

    def _first_label(self, source: np.ndarray) -> np.ndarray:
        """Return for each source length the first column whose next token counts in the loss."""
        if self.batching.loss_on == "all":
            return np.zeros_like(source)
        return np.maximum(source - 1, 0)

    def _prompts(self, rows: Rows, min_columns: int, pad_id: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the left-padded ids that a model generates from, and their mask.

        Those are the sources or, in predict, one-sided text itself. Training has none.
        """
        if self.training or (self.one_sided and self.labelled):
            return np.zeros((len(rows), 0), np.int64), np.zeros((len(rows), 0), bool)
        prompts = rows["target" if self.one_sided else "source"]
        ids, mask = _padded(prompts, self._columns(prompts.longest, min_columns), pad_id, left=True)
        mask[:, -1] = False
        return ids, mask


def _unpack_spans(spans: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each span's row, start and stop. The column holds starts and stops in turn."""
    starts, stops = spans.values.astype(np.int64).reshape(-1, 2).T
    return np.repeat(np.arange(len(spans.lengths)), spans.lengths // 2), starts, stops


def _padded(
    rows: Ragged, width: int, fill: int, *, left: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows as int64 of shape (rows, width), and a mask that is True at the padding."""
    values, lengths = rows
    shape = len(lengths), width, *values.shape[1:]
    if len(values) == len(lengths) * width:  # as in most batches of a large, sorted corpus
        return values.reshape(shape).astype(np.int64), np.zeros(shape[:2], bool)
    used = columns_before(lengths, width)
    used = used[:, ::-1] if left else used
    padded = np.full(shape, fill, np.int64)
    padded[used] = values.astype(np.int64)
    return padded, np.ascontiguousarray(~used)
