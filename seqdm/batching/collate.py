"""Build a batch's arrays with one gather a side and corpus, and no loop over rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from seqdm.batching.framing import Frame
from seqdm.batching.plan import Job
from seqdm.batching.shapes import round_up
from seqdm.prepared.store import Store
from seqdm.tokenization import factors

IGNORE = -100
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Part:
    """One corpus as it is served."""

    store: Store
    frame: Frame
    room: dict[str, int] | None = None  # the most text tokens a side, where pairs are truncated

    def tokens(self, side: str, block: slice) -> np.ndarray:
        counts = self.store.lengths(side, block)
        return counts if self.room is None else np.minimum(counts, self.room[side])


class _Side:
    """One side of some pairs of one corpus."""

    def __init__(self, part: Part, side: str, rows: np.ndarray) -> None:
        self.store, self.side = part.store, side
        self.head, self.tail = part.frame.heads[side], part.frame.tails[side]
        if side in part.store.sides:
            offsets = part.store[f"{side}.offsets"]
            self.starts = offsets.take(rows)
            self.tokens = offsets[1:].take(rows) - self.starts
        else:
            self.starts = self.tokens = np.zeros(len(rows), np.int64)
        if part.room is not None:
            self.tokens = np.minimum(self.tokens, part.room[side])
        self.lengths = self.tokens + part.frame.extra(side)

    def ids(self, width: int, at: np.ndarray | int = 0) -> np.ndarray:
        """Head, tokens and tail from column `at` on. Other cells hold neighbours' ids."""
        ids = self._gather("ids", width, at)
        rows = np.arange(len(ids))
        for step, token in enumerate(self.head):
            ids[slice(None) if isinstance(at, int) else rows, at + step] = token
        for step, token in enumerate(self.tail, len(self.head)):
            ids[rows, self.tokens + (at + step)] = token
        return ids

    def factors(self, width: int, count: int) -> np.ndarray:
        labels = self._gather("factors", width, 0, (count,))
        token = np.arange(width) - len(self.head)
        labels[(token < 0) | (token >= self.tokens[:, None])] = factors.FRAME
        return labels

    def _gather(
        self, kind: str, width: int, at: np.ndarray | int, each: tuple[int, ...] = ()
    ) -> np.ndarray:
        name = f"{self.side}.{kind}"
        if name not in self.store or not len(self.store[name]):
            return np.zeros((len(self.starts), width, *each), np.int64)
        cells = (self.starts - (at + len(self.head)))[:, None] + np.arange(width)
        return self.store[name].reshape(-1, *each).take(cells, 0, mode="clip").astype(np.int64)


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

    def __getitem__(self, job: Job) -> dict[str, Any]:
        groups = self._groups(job.pairs.astype(np.int64))
        sides = [
            (_Side(self.parts[at], "source", rows), _Side(self.parts[at], "target", rows))
            for at, rows in groups
        ]
        if self._frame.decoder_only:
            prompt = _longest([self._prompt(*pair).lengths for pair in sides]) * self.prompts
            row = _longest([source.lengths + target.lengths for source, target in sides])
            widths, build = (prompt, row), self._joined
        else:
            source, target = (_longest([pair[at].lengths for pair in sides]) for at in (0, 1))
            widths, build = (source, target), self._separate
        source = max(round_up(widths[0], self.multiple), job.source)
        target = max(round_up(widths[1], self.multiple), job.target)

        blocks = []
        for (at, rows), pair in zip(groups, sides, strict=True):
            block = build(*pair, source, target)
            block["indices"] = self.parts[at].store.numbers(rows)
            block["corpus_ids"] = np.full(len(rows), at, np.int64)
            blocks.append(block)
        if job.rows > len(job.pairs):
            blocks.append(self._filler(job.rows - len(job.pairs), source, target))
        fields: dict[str, Any] = blocks[0]
        if len(blocks) > 1:
            fields = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
        fields.update(
            num_labels=int(np.count_nonzero(fields["labels"] != IGNORE)),
            loss_scale=job.loss_scale,
            pad_id=self.pad_id,
            decoder_only=self._frame.decoder_only,
        )
        return fields

    def _groups(self, pairs: np.ndarray) -> list[tuple[int, np.ndarray]]:
        if len(self.parts) == 1:
            return [(0, pairs)] if len(pairs) else []
        owners = np.searchsorted(self._firsts, pairs, "right") - 1
        return [(at, pairs[owners == at] - self._firsts[at]) for at in np.unique(owners).tolist()]

    def _separate(self, source: _Side, target: _Side, columns: int, steps: int) -> Arrays:
        source_mask = np.arange(columns) >= source.lengths[:, None]
        target_mask = np.arange(steps) >= target.lengths[:, None]
        unlabelled = target_mask if self._frame.labelled else np.ones_like(target_mask)
        framed = target.ids(steps + 1)
        arrays = {
            "source_ids": _masked(source.ids(columns), source_mask, self.pad_id),
            "target_ids": _masked(framed[:, :-1].copy(), target_mask, self.pad_id),
            "labels": _masked(framed[:, 1:].copy(), unlabelled, IGNORE),
            "source_padding_mask": source_mask,
            "target_padding_mask": target_mask,
        }
        if count := self.factor_counts["source"]:
            labels = source.factors(columns, count)
            arrays["source_factors"] = np.where(source_mask[..., None], factors.PAD, labels)
        if count := self.factor_counts["target"]:
            labels = target.factors(steps + 1, count)
            arrays["target_factors"] = np.where(target_mask[..., None], factors.PAD, labels[:, :-1])
            arrays["factor_labels"] = np.where(unlabelled[..., None], IGNORE, labels[:, 1:])
        return arrays

    def _joined(self, source: _Side, target: _Side, columns: int, steps: int) -> Arrays:
        step, middle = np.arange(steps), source.lengths[:, None]
        ends = middle + target.lengths[:, None]
        row = np.where(step < middle, source.ids(steps), target.ids(steps, source.lengths))
        _masked(row, step >= ends, self.pad_id)
        counted = (step >= self._frame.first_label(middle)) & (step < ends - 1)
        labels = np.where(counted & self._frame.labelled, np.roll(row, -1, axis=1), IGNORE)

        prompts, gaps = np.zeros((len(row), 0), np.int64), np.zeros((len(row), 0), bool)
        if self.prompts:
            prompt = self._prompt(source, target)
            starts = columns - prompt.lengths
            gaps = np.arange(columns) < starts[:, None]
            prompts = _masked(prompt.ids(columns, starts), gaps, self.pad_id)
            gaps[:, -1] = False
        return {
            "source_ids": prompts,
            "target_ids": row,
            "labels": labels,
            "source_padding_mask": gaps,
            "target_padding_mask": step >= np.maximum(ends, 1),
        }

    def _prompt(self, source: _Side, target: _Side) -> _Side:
        """The source, or for one-sided text the text that is to be continued."""
        return source if "source" in source.store.sides else target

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


def _longest(lengths: list[np.ndarray]) -> int:
    return max([1, *(int(group.max()) for group in lengths)])


def _masked(values: np.ndarray, mask: np.ndarray, fill: int) -> np.ndarray:
    np.copyto(values, fill, where=mask)
    return values
