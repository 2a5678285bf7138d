"""Run every check on a corpus, and warn of what is serious."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from seqdm.findings import (
    copies,
    languages,
    line_shifts,
    mojibake,
    quoting,
    special_tokens,
    split_marks,
    unknown_tokens,
)
from seqdm.findings.examination import Examination, Sample
from seqdm.findings.finding import Finding, Found
from seqdm.validation import changed_fields

FORMAT = 2  # raise it when any check changes
# These are always on, and what they find is kept in the cache.
CHECKS: list[Callable[[Examination, Sample], Iterable[Finding]]] = [
    line_shifts.find,
    copies.find,
    mojibake.find,
    quoting.find,
    special_tokens.find,
    unknown_tokens.find,
    split_marks.find,
]


def review(examined: Examination) -> list[Finding]:
    """A corpus's findings. Those whose pairs a filter drops are no longer serious."""
    findings, filters = _noted_findings(examined), examined.settings.filters
    if filters.check_language:
        findings += languages.find(examined)
    if examined.corpus.options.split != "train":
        return findings
    return [
        replace(item, serious=False, remedy="They are dropped.")
        if item.dropped_by and getattr(filters, item.dropped_by)
        else item
        for item in findings
    ]


def warn(found: Found, given: set[str]) -> None:
    """Warn of each corpus's first serious finding of a kind, unless that warning is in `given`."""
    serious = (item for item in found if item[1].serious)
    for _, group in groupby(serious, lambda item: (id(item[0]), item[1].kind)):
        (corpus, finding), *others = group
        more = f"this and {len(others):,} more" if others else "examples"
        if (message := f"{finding.message(corpus)} `seqdm inspect` shows {more}.") not in given:
            given.add(message)
            warnings.warn(message, stacklevel=2)


def _noted_findings(examined: Examination) -> list[Finding]:
    def run_checks() -> list[dict[str, Any]]:
        sample = examined.sample()
        return [asdict(item) for check in CHECKS for item in check(examined, sample)]

    # All that a check may read beside the prepared data.
    tokenization = changed_fields(examined.settings.tokenization)
    if examined.settings.tokenization.is_object:
        tokenization["pretrained"] = "an object"
    context = [tokenization, examined.text.table, examined.corpus.options.split == "train"]
    name = ["findings", FORMAT, [check.__module__ for check in CHECKS], context]
    return [Finding(**fields) for fields in examined.noted(name, run_checks)]
