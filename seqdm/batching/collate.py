"""Build a batch's arrays with one gather a side and corpus, and no loop over rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqdm.batching.gather import Column, Part, Rows
from seqdm.batching.plan import Job
from seqdm.batching.shapes import round_up
from seqdm.tokenization import factors

IGNORE = -100
Arrays = dict[str, np.ndarray]


@dataclass
class Collator:
    """Maps a Job to the fields of a Batch. It holds no plan, so workers stay small."""

    parts: list[Part]
    pad_id: int
    multiple: int
    factor_counts: dict[str, int]
    prompts: bool  # whether decoder-only batches carry prompts for generation

    def __post_init__(self) -> None:
        self._firsts = np.cumsum([0, *(len(part.store) for part in self.parts[:-1])])
        self._frame = self.parts[0].frame
        self._columns = [(Column(part, "source"), Column(part, "target")) for part in self.parts]

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the columns, whose memory maps would be pickled as copies.
        return Collator, (self.parts, self.pad_id, self.multiple, self.factor_counts, self.prompts)

    def __getitem__(self, job: Job) -> dict[str, Any]:
        joined, groups = self._frame.decoder_only, []
        columns, steps = int(self.prompts or not joined), 1
        for at, rows in self._groups(job.pairs.astype(np.int64)):
            source = Rows(self._columns[at][0], rows, job.source * job.even)
            target = Rows(self._columns[at][1], rows, job.target * job.even)
            groups.append((at, rows, source, target))
            if joined:
                columns = max(columns, self._prompt(source, target).longest * self.prompts)
                steps = max(steps, int((source.lengths + target.lengths).max()))
            else:
                columns, steps = max(columns, source.longest), max(steps, target.longest)
        if not job.even:
            columns = max(round_up(columns, self.multiple), job.source)
            steps = max(round_up(steps, self.multiple), job.target)

        blocks = []
        for at, rows, source, target in groups:
            block = (self._joined if joined else self._separate)(source, target, columns, steps)
            block["indices"] = self.parts[at].store.numbers(rows)
            block["corpus_ids"] = np.zeros(len(rows), np.int64)
            block["corpus_ids"].fill(at)
            blocks.append(block)
        if job.rows > len(job.pairs):
            blocks.append(self._filler(job.rows - len(job.pairs), columns, steps))
        fields: dict[str, Any] = blocks[0]
        if len(blocks) > 1:
            fields = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
        labels = 0
        if joined:
            labels = int(np.count_nonzero(fields["labels"] != IGNORE))
        elif job.even:
            labels = len(job.pairs) * steps
        elif self._frame.labelled:
            padding = fields["target_padding_mask"][: len(job.pairs)]
            labels = padding.size - int(np.count_nonzero(padding))
        fields.update(
            num_labels=labels,
            loss_scale=job.loss_scale,
            pad_id=self.pad_id,
            decoder_only=joined,
        )
        return fields

    def _groups(self, pairs: np.ndarray) -> list[tuple[int, np.ndarray]]:
        if len(self.parts) == 1:
            return [(0, pairs)] if len(pairs) else []
        owners = np.searchsorted(self._firsts, pairs, "right") - 1
        return [(at, pairs[owners == at] - self._firsts[at]) for at in np.unique(owners).tolist()]

    def _separate(self, source: Rows, target: Rows, columns: int, steps: int) -> Arrays:
        source_mask, target_mask = source.padding(columns), target.padding(steps)
        unlabelled = target_mask if self._frame.labelled else np.ones_like(target_mask)
        framed = target.ids(steps + 1)
        arrays = {
            "source_ids": source.ids(columns).astype(np.int64),
            "target_ids": framed[:, :-1].astype(np.int64),
            "labels": framed[:, 1:].astype(np.int64),
            "source_padding_mask": source_mask,
            "target_padding_mask": target_mask,
        }
        if source.shortest < columns:
            np.copyto(arrays["source_ids"], self.pad_id, where=source_mask)
        if target.shortest < steps or not self._frame.labelled:
            np.copyto(arrays["target_ids"], self.pad_id, where=target_mask)
            np.copyto(arrays["labels"], IGNORE, where=unlabelled)
        if count := self.factor_counts["source"]:
            labels = source.factors(columns, count)
            arrays["source_factors"] = np.where(source_mask[..., None], factors.PAD, labels)
        if count := self.factor_counts["target"]:
            labels = target.factors(steps + 1, count)
            arrays["target_factors"] = np.where(target_mask[..., None], factors.PAD, labels[:, :-1])
            arrays["factor_labels"] = np.where(unlabelled[..., None], IGNORE, labels[:, 1:])
        return arrays

    def _joined(self, source: Rows, target: Rows, columns: int, steps: int) -> Arrays:
        step, middle = np.arange(steps), source.lengths[:, None]
        ends = middle + target.lengths[:, None]
        row = np.where(step < middle, source.ids(steps), target.ids(steps, source.lengths))
        row = np.where(step < ends, row.astype(np.int64), self.pad_id)
        counted = (step >= self._frame.first_label(middle)) & (step < ends - 1)
        labels = np.where(counted & self._frame.labelled, np.roll(row, -1, axis=1), IGNORE)

        prompts, gaps = np.zeros((len(row), 0), np.int64), np.zeros((len(row), 0), bool)
        if self.prompts:
            prompt = self._prompt(source, target)
            starts = columns - prompt.lengths
            gaps = np.arange(columns) < starts[:, None]
            prompts = np.where(gaps, self.pad_id, prompt.ids(columns, starts).astype(np.int64))
            gaps[:, -1] = False
        return {
            "source_ids": prompts,
            "target_ids": row,
            "labels": labels,
            "source_padding_mask": gaps,
            "target_padding_mask": step >= np.maximum(ends, 1),
        }

    def _prompt(self, source: Rows, target: Rows) -> Rows:
        """The source, or for one-sided text the text that is to be continued."""
        return source if source.column.present else target

    def _filler(self, rows: int, columns: int, steps: int) -> Arrays:
        """Rows without labels. Each has one unmasked cell, or attention over it would be NaN."""
        visible = columns - 1 if self._frame.decoder_only else 0
        arrays = {
            "source_ids": np.full((rows, columns), self.pad_id, np.int64),
            "target_ids": np.full((rows, steps), self.pad_id, np.int64),
            "labels": np.full((rows, steps), IGNORE, np.int64),
            "source_padding_mask": np.tile(np.arange(columns) != visible, (rows, 1)),
            "target_padding_mask": np.tile(np.arange(steps) != 0, (rows, 1)),
            "indices": np.full(rows, -1, np.int64),
            "corpus_ids": np.full(rows, -1, np.int64),
        }
        if count := self.factor_counts["source"]:
            arrays["source_factors"] = np.full((rows, columns, count), factors.PAD, np.int64)
        if count := self.factor_counts["target"]:
            arrays["target_factors"] = np.full((rows, steps, count), factors.PAD, np.int64)
            arrays["factor_labels"] = np.full((rows, steps, count), IGNORE, np.int64)
        return arrays
