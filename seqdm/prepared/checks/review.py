"""A split's findings, as the settings qualify them."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from seqdm.prepared.checks import language
from seqdm.prepared.checks.examination import Examination
from seqdm.prepared.checks.finding import Finding, share
from seqdm.prepared.corpus import KEPT, PreparedCorpus
from seqdm.prepared.data import PreparedData
from seqdm.prepared.equality import PairSet
from seqdm.prepared.settings import Settings

Found = list[tuple[PreparedCorpus, Finding]]


def review(data: PreparedData, split: str) -> Found:
    """Training's findings include the evaluation pairs that occur in it."""
    settings, found = data.settings, []
    for examined in data.examinations(split):
        findings = examined.findings
        if settings.filters.check_language:
            langs = list(examined.corpus.options.langs.values())
            findings += language.findings(examined.languages, langs)
        found += [
            (examined.corpus, _dropped(item) if _is_dropped(item, examined, settings) else item)
            for item in findings
            if item.kind != "split_marks" or _chose_no_splitting_rule(settings)
        ]
    return [*found, *_overlaps(data)] if split == "train" else found


def warn(found: Found, given: set[str]) -> None:
    """Of each corpus's first serious finding of a kind, unless it is among those `given`."""
    serious = (item for item in found if item[1].serious)
    for _, group in groupby(serious, lambda item: (id(item[0]), item[1].kind)):
        (corpus, finding), *others = group
        more = f"this and {len(others):,} more" if others else "examples"
        if (message := f"{finding.message(corpus)} `seqdm inspect` shows {more}.") not in given:
            given.add(message)
            warnings.warn(message, stacklevel=2)


def _chose_no_splitting_rule(settings: Settings) -> bool:
    options = settings.tokenization
    return options.keep_marks is None and bool(not options.pretrained or options.checkpoint)


def _is_dropped(finding: Finding, examined: Examination, settings: Settings) -> bool:
    if examined.corpus.options.split != "train":
        return False
    if finding.kind in ("swapped_sides", "wrong_language"):
        return not language.is_mislabelled(examined.languages)
    if finding.kind in ("line_shift", "not_parallel"):
        stretch = finding.first, finding.last
        return settings.filters.drop_misaligned and stretch in examined.misaligned
    return finding.kind == "copies" and settings.filters.drop_copies


def _dropped(finding: Finding) -> Finding:
    return replace(finding, serious=False, dropped=True)


def _overlaps(data: PreparedData) -> Iterator[tuple[PreparedCorpus, Finding]]:
    parts = []
    for corpus in data.corpora("train"):
        assert corpus.selection is not None
        rows = corpus.selection.overlapping
        parts.append((corpus.store, rows[corpus.selection.reasons[rows] == KEPT]))
    trained = PairSet(parts)
    # Training on the evaluation pairs and no others is a deliberate check that a model can learn.
    kept = sum(corpus.kept_count for corpus in data.corpora("train"))
    deliberate = sum(len(rows) for _, rows in parts) == kept
    for split in filter(data.settings.has, ("val", "test")):
        for corpus in data.corpora(split):
            rows = np.flatnonzero(trained.contains(corpus.store, slice(0, len(corpus))))
            if len(rows):
                what = f"{share(len(rows), len(corpus), f'{split} pairs')} also occur in training."
                serious = len(rows) > 0.01 * len(corpus) and not deliberate
                yield corpus, Finding.of_rows("overlap", what, rows, serious=serious)
