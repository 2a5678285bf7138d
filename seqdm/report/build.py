"""Assemble the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.batching.shapes import Shapes
from seqdm.errors import SeqdmError
from seqdm.pipeline import Pipeline
from seqdm.prepared.selection import REASONS
from seqdm.report.plan import plan_statistics
from seqdm.report.statistics import corpus_statistics
from seqdm.report.text import render_text
from seqdm.settings import SPLITS
from seqdm.splits import Member
from seqdm.tokenization.vocabulary import Vocabulary

FORMAT = 1
_EXAMPLES = 5
_EXAMPLE_TOKENS = 60


class Report(dict[str, Any]):
    """A JSON-ready dict that prints as tables. docs/inspecting.md lists its keys."""

    def __str__(self) -> str:
        return render_text(self)


def build_report(pipeline: Pipeline, world_size: int, accumulation: int) -> Report:
    for name, value in (("world_size", world_size), ("accumulation", accumulation)):
        if not isinstance(value, int) or value < 1:
            raise SeqdmError(f"{name}={value!r} must be a whole number, 1 or more.")
    pipeline.prepare()
    report = Report(format=FORMAT, splits={}, plan=None)
    shapes = Shapes(pipeline.settings.batching)
    for split in filter(pipeline.has, SPLITS):
        members = pipeline.members(split)
        if split == "train":
            members, shapes = pipeline.train.members, pipeline.train.shapes
        report["splits"][split] = [_corpus(item, pipeline.vocabulary, shapes) for item in members]
    if pipeline.has("train"):
        for corpus, quota in zip(report["splits"]["train"], pipeline.train.quotas, strict=True):
            corpus["pairs_per_epoch"] = quota
        planner = pipeline.train_planner(world_size * accumulation)
        if accumulation not in (1, planner.accumulation(world_size)):
            raise SeqdmError("tokens_per_update sets the accumulation. Leave `accumulation` out.")
        report["plan"] = plan_statistics(planner, world_size)
    return report


def dropped_lines(member: Member) -> Iterator[tuple[str, int, str]]:
    """The file, line and reason of every dropped pair."""
    assert member.selection is not None
    for block in member.part.store.blocks():
        rows = np.flatnonzero(member.selection.reasons[block]) + block.start
        files, lines = member.part.store.places(rows)
        for file, line, reason in zip(files, lines, member.selection.reasons[rows], strict=True):
            yield member.files[file], int(line), REASONS[reason]


def _corpus(member: Member, vocabulary: Vocabulary, shapes: Shapes) -> dict[str, Any]:
    store, selection = member.part.store, member.selection
    corpus: dict[str, Any] = {
        "name": member.request.name,
        "files": member.files,
        "read": len(store),
        "kept": member.kept_count,
        "dropped": {},
        "skipped_rows": store.entry.manifest["skipped_rows"],
    }
    if selection is not None:
        corpus |= {"truncated": selection.truncated, "overlap": selection.overlap}
        for code, reason in enumerate(REASONS):
            if code and selection.counts[reason]:
                rows = np.flatnonzero(selection.reasons == code)[:_EXAMPLES]
                corpus["dropped"][reason] = {
                    "count": selection.counts[reason],
                    "examples": [_example(member, row, vocabulary) for row in rows.tolist()],
                }
    return corpus | corpus_statistics(member, vocabulary, shapes)


def _example(member: Member, row: int, vocabulary: Vocabulary) -> dict[str, Any]:
    store = member.part.store
    files, lines = store.places(np.array([row]))
    example = {"file": member.files[files[0]], "line": int(lines[0])}
    for side in store.sides:
        ids = store.ids(side, row)
        text = vocabulary.decode([ids[:_EXAMPLE_TOKENS]], side)[0]
        example[side] = text + "…" * (len(ids) > _EXAMPLE_TOKENS)
    return example
