"""Run every check on a corpus, and warn of what is serious."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import chain, groupby
from typing import Any

from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import PairedStore
from seqdm.errors import first_few
from seqdm.findings import (
    blank_references,
    copies,
    entities,
    inline_codes,
    languages,
    line_shifts,
    mojibake,
    numbers,
    quoting,
    special_tokens,
    split_marks,
    unknown_tokens,
)
from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding, Found
from seqdm.options.languages import code_of
from seqdm.options.spec import CorpusSpec
from seqdm.options.validation import changed_fields, check_names
from seqdm.prepared.linking import Links

FORMAT = 5  # raise it when any check changes
# These checks are always on, and what they find is kept in the cache. Each has its kinds here.
CHECKS: dict[Callable[[Inspector, Sample], Iterable[Finding]], list[str]] = {
    line_shifts.find: ["line_shift", "not_parallel"],
    copies.find: ["copies"],
    blank_references.find: ["blank_references"],
    numbers.find: ["numbers"],
    mojibake.find: ["mojibake"],
    entities.find: ["html_entities"],
    quoting.find: ["quoting"],
    inline_codes.find: ["inline_codes"],
    special_tokens.find: ["special_tokens"],
    unknown_tokens.find: ["unknown_tokens"],
    split_marks.find: ["split_marks"],
}
_OTHER_KINDS = ["overlap", "leak", "swapped_sides", "wrong_language", "unchecked_language"]


def to_review(examined: list[Inspector]) -> list[Inspector]:
    """The corpora to check. Of directions that share their texts, enough to link all of those.

    A hundred languages need 99 directions, and not 9,900: a text that is out of step with one of
    the others is out of step with all. Directions with English go first, as it is mostly the
    original. Copies are a fault of one direction alone, so a direction with many is checked too.
    """
    links, chosen = Links(), set()
    for one in sorted(examined, key=_lacks_english):
        store, expected = one.corpus.store, tuple(one.corpus.spec.expected_findings or ())
        texts = [(part.store.key, part.side, expected) for part in map(store.part, store.sides)]
        is_paired = isinstance(store, PairedStore)
        if isinstance(store, PairedStore) and store.has_gap:
            # It cannot vouch for the lines that one of its sides lacks, so it links nothing.
            is_needed = len({links.root(text) for text in texts}) > 1
        else:
            is_needed = links.join(texts) or not is_paired or copies.are_many(store)
        if is_needed or len(blank_references.rows_of(one.corpus)):
            chosen.add(id(one))
    return [one for one in examined if id(one) in chosen]


def _lacks_english(examined: Inspector) -> bool:
    return "en" not in map(code_of, examined.corpus.spec.langs.values())


def review(examined: Inspector) -> list[Finding]:
    """A corpus's findings. Those whose pairs a filter drops are no longer serious."""
    findings, filters = _noted_findings(examined), examined.settings.filters
    if filters.check_language and not examined.corpus.spec.messages:
        findings += languages.find(examined)
    if examined.corpus.spec.split != "train":
        return findings
    return [
        replace(item, serious=False, remedy="They are dropped.")
        if item.dropped_by and getattr(filters, item.dropped_by)
        else item
        for item in findings
    ]


def check_expected(corpus: CorpusSpec) -> None:
    kinds = [*chain(*CHECKS.values()), *_OTHER_KINDS]
    check_names("Corpus(expected_findings=...)", corpus.expected_findings or [], kinds)


def excused(corpus: EncodedCorpus, finding: Finding) -> Finding:
    """A finding of a kind that its corpus expects is still listed, and is not serious."""
    expected = finding.kind in (corpus.spec.expected_findings or [])
    return replace(finding, serious=False) if expected else finding


def warn(found: Found, given: set[str]) -> None:
    """Warn of each corpus's first serious finding of a kind, unless that warning is in `given`."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    serious = (item for item in found if item[1].serious)
    for _, group in groupby(serious, lambda item: (id(item[0]), item[1].kind)):
        (corpus, finding), *others = group
        more = f"this and {len(others):,} more" if others else "examples"
        by_kind[finding.kind].append(f"{finding.message(corpus)} `seqdm inspect` shows {more}.")
    for message in chain(*map(first_few, by_kind.values())):
        if message not in given:
            given.add(message)
            warnings.warn(message, stacklevel=2)


def _noted_findings(examined: Inspector) -> list[Finding]:
    def run_checks() -> list[dict[str, Any]]:
        sample = examined.sample()
        return [asdict(item) for check in CHECKS for item in check(examined, sample)]

    # All that a check may read beside the prepared data.
    tokenization = changed_fields(examined.settings.tokenization)
    if examined.settings.tokenization.is_object:
        tokenization["pretrained"] = "an object"
    options = examined.corpus.spec
    context = [tokenization, examined.text.table, examined.text.suffixes, options.split == "train"]
    name = ["findings", FORMAT, [check.__module__ for check in CHECKS], context]
    return [Finding(**fields) for fields in examined.noted(name, run_checks)]
