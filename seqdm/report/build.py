"""Assemble the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.filters.selection import REASONS
from seqdm.findings.examination import Examination
from seqdm.findings.line_shifts import survey_of
from seqdm.planning.shapes import Shapes
from seqdm.prepared.corpus import KEPT, PreparedCorpus
from seqdm.report.corpus_statistics import corpus_statistics
from seqdm.report.findings import examples_of, list_findings
from seqdm.report.plain_text import render_text
from seqdm.report.plan_statistics import plan_statistics
from seqdm.serving.epoch import Epochs
from seqdm.serving.factory import LoaderFactory
from seqdm.serving.split import PlannedSplit
from seqdm.settings import SPLITS
from seqdm.validation import check_count

FORMAT = 1
_EXAMPLES = 5


class Report(dict[str, Any]):
    """A JSON-ready dict that prints as tables. docs/inspecting.md lists its keys."""

    def __str__(self) -> str:
        return render_text(self)


def build_report(factory: LoaderFactory, world_size: int, accumulation: int) -> Report:
    world_size = check_count("world_size", world_size, 1)
    accumulation = check_count("accumulation", accumulation, 1)
    data, settings = factory.data, factory.settings
    report = Report(format=FORMAT, findings=list_findings(data), splits={}, plan=None)
    shapes = factory.train.shapes if settings.has("train") else Shapes(settings.batching)
    for split in filter(settings.has, SPLITS):
        report["splits"][split] = [
            _corpus(corpus, examined, shapes) | {"alignment": survey_of(examined).picture}
            for corpus, examined in zip(data.corpora(split), data.examinations(split), strict=True)
        ]
    if settings.has("train"):
        train = factory.train
        for entry, quota in zip(report["splits"]["train"], train.quotas, strict=True):
            entry["pairs_per_epoch"] = quota
        train.check_accumulation(world_size, accumulation, "accumulation={}")
        planner = train.planner(world_size * accumulation)
        report["plan"] = plan_statistics(planner, world_size, Epochs(train, planner).windows(0))
        report["plan"] |= _changes(train)
        for share, corpus in zip(report["plan"]["corpus_shares"], train.corpora, strict=True):
            share["name"] = corpus.name
    return report


def _changes(train: PlannedSplit) -> dict[str, Any]:
    """What makes one epoch differ from the next."""
    names = [corpus.name for corpus in train.corpora]
    stages = [
        {"epoch": epoch, "pairs": dict(zip(names, counts, strict=True))}
        for epoch, counts in train.stages.items()
    ]
    growth = train.growth(train.recipe)
    return {"stages": stages, "growth": growth and growth.labels(train.shapes)}


def dropped_lines(corpus: PreparedCorpus) -> Iterator[tuple[str, int, str]]:
    """The file, line and reason of every dropped pair."""
    assert corpus.selection is not None
    for block in corpus.store.blocks():
        rows = np.flatnonzero(corpus.selection.reasons[block]) + block.start
        files, lines = corpus.store.places(rows)
        for file, line, reason in zip(files, lines, corpus.selection.reasons[rows], strict=True):
            yield corpus.files[file], int(line), REASONS[reason]


def _corpus(corpus: PreparedCorpus, examined: Examination, shapes: Shapes) -> dict[str, Any]:
    store, selection = corpus.store, corpus.selection
    entry: dict[str, Any] = {
        "name": corpus.name,
        "files": corpus.files,
        "read": len(store),
        "kept": corpus.kept_count,
        "dropped": {},
        "truncated": corpus.truncated,
        "skipped_rows": store.entry.manifest["skipped_rows"],
    }
    if selection is not None:
        entry["overlap"] = len(selection.overlapping)
        shown = {
            reason: np.flatnonzero(selection.reasons == code)[:_EXAMPLES].tolist()
            for code, reason in enumerate(REASONS)
            if code != KEPT and selection.counts[reason]
        }
        examples = examples_of(examined, sorted(row for rows in shown.values() for row in rows))
        entry["dropped"] = {
            reason: {"count": selection.counts[reason], "examples": [examples[row] for row in rows]}
            for reason, rows in shown.items()
        }
    return entry | corpus_statistics(corpus, examined.vocabulary, shapes)
