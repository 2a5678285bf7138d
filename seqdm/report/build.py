"""Assemble the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.planning.shapes import Shapes
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.filters import REASONS
from seqdm.prepared.settings import SPLITS
from seqdm.report.findings import list_findings
from seqdm.report.plan import plan_statistics
from seqdm.report.statistics import corpus_statistics
from seqdm.report.text import render_text
from seqdm.serving.factory import LoaderFactory
from seqdm.serving.parts import parts
from seqdm.serving.split import PlannedSplit
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.validation import check_count

FORMAT = 1
_EXAMPLES = 5
_EXAMPLE_TOKENS = 60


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
            _corpus(corpus, data.vocabulary, shapes) | {"alignment": examined.picture}
            for corpus, examined in zip(data.corpora(split), data.examinations(split), strict=True)
        ]
    if settings.has("train"):
        train = factory.train
        for entry, quota in zip(report["splits"]["train"], train.quotas, strict=True):
            entry["pairs_per_epoch"] = quota
        train.check_accumulation(world_size, accumulation, "accumulation={}")
        planner = train.planner(world_size * accumulation)
        report["plan"] = plan_statistics(planner, world_size, parts(train, planner, 0))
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
    return {"stages": stages, "growth": train.growth and train.growth.labels(train.shapes)}


def dropped_lines(corpus: PreparedCorpus) -> Iterator[tuple[str, int, str]]:
    """The file, line and reason of every dropped pair."""
    assert corpus.selection is not None
    for block in corpus.store.blocks():
        rows = np.flatnonzero(corpus.selection.reasons[block]) + block.start
        files, lines = corpus.store.places(rows)
        for file, line, reason in zip(files, lines, corpus.selection.reasons[rows], strict=True):
            yield corpus.files[file], int(line), REASONS[reason]


def _corpus(corpus: PreparedCorpus, vocabulary: Vocabulary, shapes: Shapes) -> dict[str, Any]:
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
        for code, reason in enumerate(REASONS):
            if code and selection.counts[reason]:
                rows = np.flatnonzero(selection.reasons == code)[:_EXAMPLES]
                entry["dropped"][reason] = {
                    "count": selection.counts[reason],
                    "examples": [_example(corpus, row, vocabulary) for row in rows.tolist()],
                }
    return entry | corpus_statistics(corpus, vocabulary, shapes)


def _example(corpus: PreparedCorpus, row: int, vocabulary: Vocabulary) -> dict[str, Any]:
    store = corpus.store
    files, lines = store.places(np.array([row]))
    example = {"file": corpus.files[files[0]], "line": int(lines[0])}
    for side in store.sides:
        ids = store.ids(side, row)
        text = vocabulary.decode([ids[:_EXAMPLE_TOKENS]], side)[0]
        example[side] = text + "…" * (len(ids) > _EXAMPLE_TOKENS)
    return example
