"""Assemble the report."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import MOST_LISTED
from seqdm.options.groups import Batching
from seqdm.options.settings import SPLITS
from seqdm.pipeline import Prepared
from seqdm.plan.shapes import Shapes
from seqdm.quality.alignment import survey_of
from seqdm.quality.inspector import Inspector
from seqdm.quality.review import worth_checking
from seqdm.quality.selection import REASONS
from seqdm.report.corpus_statistics import joint_statistics, side_statistics
from seqdm.report.findings import examples_of, list_findings
from seqdm.report.plain_text import render_text
from seqdm.report.plan_statistics import plan_statistics
from seqdm.serve.epoch import Epochs
from seqdm.serve.split import Split

FORMAT = 1
_EXAMPLES = 5


class Report(dict[str, Any]):
    """A JSON-ready dict that prints as tables. docs/inspecting.md lists its keys."""

    def __str__(self) -> str:
        return render_text(self)


def build_report(
    prepared: Prepared, batching: Batching, world_size: int, accumulation: int
) -> Report:
    """Return the report on all the splits whose findings `prepared` has."""
    report = Report(format=FORMAT, findings=list_findings(prepared), splits={}, plan=None)
    train = prepared.train
    shapes = train.shapes if train else Shapes(batching)
    for split in (split for split in SPLITS if split in prepared.findings):
        entries = _entries(prepared.corpora(split), prepared.inspectors[split], shapes)
        report["splits"][split] = list(entries)
    if train:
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
    growth = train.growth(train.rules)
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
    corpora: list[EncodedCorpus], inspectors: list[Inspector], shapes: Shapes
) -> Iterator[dict[str, Any]]:
    """Of many declared directions, only the first have all the details that cost time."""
    reviewed, with_drops = set(map(id, worth_checking(inspectors))), Counter[str]()
    for corpus, inspector in zip(corpora, inspectors, strict=True):
        is_brief = corpus.spec.declared and len(corpora) > MOST_LISTED
        counts = corpus.selection.counts if corpus.selection else {}
        reasons = [reason for reason in REASONS[1:] if counts.get(reason)]
        with_drops.update(reasons)
        shown = [one for one in reasons if not is_brief or with_drops[one] <= MOST_LISTED]
        entry = _counts(corpus, inspector, shown) | side_statistics(corpus)
        if not is_brief:
            entry |= joint_statistics(corpus, shapes, entry)
        is_surveyed = not is_brief or id(inspector) in reviewed
        yield entry | {"alignment": survey_of(inspector).picture if is_surveyed else None}


def _counts(corpus: EncodedCorpus, inspector: Inspector, shown: list[str]) -> dict[str, Any]:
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
        examples = examples_of(inspector, sorted(row for rows in rows_of.values() for row in rows))
        entry["dropped"] = {
            reason: {"count": count, "examples": [examples[row] for row in rows_of.get(reason, [])]}
            for reason, count in selection.counts.items()
            if count and reason != "kept"
        }
    return entry
