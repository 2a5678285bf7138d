"""Assemble the report."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import MOST_LISTED
from seqdm.filters.selection import REASONS
from seqdm.findings.examination import Inspector
from seqdm.findings.line_shifts import survey_of
from seqdm.findings.review import to_review
from seqdm.options.settings import SPLITS
from seqdm.options.validation import check_count
from seqdm.plan.shapes import Shapes
from seqdm.report.corpus_statistics import joint_statistics, side_statistics
from seqdm.report.findings import examples_of, list_findings
from seqdm.report.plain_text import render_text
from seqdm.report.plan_statistics import plan_statistics
from seqdm.serve.epoch import Epochs
from seqdm.serve.split import Split
from seqdm.serving.factory import LoaderFactory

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
        report["splits"][split] = list(
            _entries(data.corpora(split), data.examinations(split), shapes)
        )
    if settings.has("train"):
        train = factory.train
        for entry, quota in zip(report["splits"]["train"], train.quotas, strict=True):
            entry["pairs_per_epoch"] = quota
        train.check_accumulation(world_size, accumulation, "accumulation={}")
        planner = train.planner(world_size * accumulation)
        windows = Epochs(train, planner).windows(0)
        report["plan"] = plan_statistics(planner, world_size, len(train.corpora), windows)
        report["plan"] |= _changes(train)
        for share, corpus in zip(report["plan"]["corpus_shares"], train.corpora, strict=True):
            share["name"] = corpus.name
    return report


def _changes(train: Split) -> dict[str, Any]:
    """What makes one epoch differ from the next."""
    names = [corpus.name for corpus in train.corpora]
    stages = [
        {"epoch": epoch, "pairs": dict(zip(names, counts, strict=True))}
        for epoch, counts in train.stages.items()
    ]
    growth = train.growth(train.recipe)
    return {"stages": stages, "growth": growth and growth.labels(train.shapes)}


def dropped_lines(corpus: EncodedCorpus) -> Iterator[tuple[str, int, str]]:
    """The file, line and reason of every dropped pair."""
    assert corpus.selection is not None
    for block in corpus.store.blocks():
        rows = np.flatnonzero(corpus.selection.reasons[block]) + block.start
        files, lines = corpus.store.places(rows)
        for file, line, reason in zip(files, lines, corpus.selection.reasons[rows], strict=True):
            yield corpus.files[file], int(line), REASONS[reason]


def _entries(
    corpora: list[EncodedCorpus], examinations: list[Inspector], shapes: Shapes
) -> Iterator[dict[str, Any]]:
    """Of many declared directions, only the first have all the details that cost time."""
    reviewed, with_drops = set(map(id, to_review(examinations))), Counter[str]()
    for corpus, examined in zip(corpora, examinations, strict=True):
        is_brief = corpus.spec.declared and len(corpora) > MOST_LISTED
        counts = corpus.selection.counts if corpus.selection else {}
        reasons = [reason for reason in REASONS[1:] if counts.get(reason)]
        with_drops.update(reasons)
        shown = [one for one in reasons if not is_brief or with_drops[one] <= MOST_LISTED]
        entry = _counts(corpus, examined, shown) | side_statistics(corpus)
        if not is_brief:
            entry |= joint_statistics(corpus, shapes, entry)
        is_surveyed = not is_brief or id(examined) in reviewed
        yield entry | {"alignment": survey_of(examined).picture if is_surveyed else None}


def _counts(corpus: EncodedCorpus, examined: Inspector, shown: list[str]) -> dict[str, Any]:
    """`shown` has the reasons whose drops get examples."""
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
        rows_of = {
            reason: np.flatnonzero(selection.reasons == REASONS.index(reason))[:_EXAMPLES].tolist()
            for reason in shown
        }
        examples = examples_of(examined, sorted(row for rows in rows_of.values() for row in rows))
        entry["dropped"] = {
            reason: {"count": count, "examples": [examples[row] for row in rows_of.get(reason, [])]}
            for reason, count in selection.counts.items()
            if count and reason != "kept"
        }
    return entry
