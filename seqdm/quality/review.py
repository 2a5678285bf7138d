"""Run the checks on a split's corpora, and warn of the serious findings."""

import warnings
from collections import defaultdict
from dataclasses import asdict, replace
from itertools import chain, groupby
from typing import Any

from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import first_few
from seqdm.options.groups import Filters
from seqdm.options.languages import code_of
from seqdm.options.spec import CorpusSpec
from seqdm.options.validation import changed_fields, check_names
from seqdm.quality.checks import CHECKS, CHECKS_VERSION, blank_reference_rows, has_many_copies
from seqdm.quality.finding import Finding, Findings
from seqdm.quality.hold_out import UnionFind
from seqdm.quality.inspector import Inspector
from seqdm.quality.languages import check_languages_of
from seqdm.quality.leaks import SharedSentences, find_leaks
from seqdm.quality.overlap import find_overlap

# The kinds that come from comparing splits, and from `check_language`.
_OTHER_KINDS = ["overlap", "leak", "swapped_sides", "wrong_language", "unchecked_language"]


def review_corpora(inspectors: list[Inspector], filters: Filters) -> Findings:
    """Return what is wrong within each corpus of a split."""
    return [
        (inspector.corpus, _unless_expected(inspector.corpus, finding))
        for inspector in worth_checking(inspectors)
        for finding in _review(inspector, filters)
    ]


def review_across_splits(train: list[EncodedCorpus], shared: SharedSentences) -> Findings:
    """Return what the selected training pairs have in common with val and test."""
    findings = find_overlap(train, shared.scored) + find_leaks(train, shared)
    return [(corpus, _unless_expected(corpus, finding)) for corpus, finding in findings]


def worth_checking(inspectors: list[Inspector]) -> list[Inspector]:
    """Return the corpora to check. Of directions that share texts, enough to link all the texts.

    A hundred languages need 99 directions, and not 9,900: a text that is out of step with one of
    the others is out of step with all. Directions with English go first, as it is mostly the
    original. Copies are a fault of one direction alone, so a direction with many is checked too.
    """
    linked, chosen = UnionFind(), set()
    for inspector in sorted(inspectors, key=_lacks_english):
        corpus, store = inspector.corpus, inspector.corpus.store
        expected = tuple(corpus.spec.expected_findings or ())
        texts = [(part.store.key, part.side, expected) for part in map(store.part, store.sides)]
        if store.has_gap:
            # It cannot vouch for the lines that one of its sides lacks, so it links nothing.
            is_needed = len({linked.root(text) for text in texts}) > 1
        else:
            is_needed = linked.join(texts) or not store.is_paired or has_many_copies(store)
        if is_needed or len(blank_reference_rows(corpus)):
            chosen.add(corpus.name)
    return [inspector for inspector in inspectors if inspector.corpus.name in chosen]


def check_expected_findings(spec: CorpusSpec) -> None:
    kinds = [*chain(*CHECKS.values()), *_OTHER_KINDS]
    check_names("Corpus(expected_findings=...)", spec.expected_findings or [], kinds)


def warn_of_findings(findings: Findings, already_given: set[str]) -> None:
    """Warn of each corpus's first serious finding of each kind, and add that to `already_given`."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    serious = ((corpus, finding) for corpus, finding in findings if finding.serious)
    for _, group in groupby(serious, lambda item: (id(item[0]), item[1].kind)):
        (corpus, finding), *others = group
        more = f"this and {len(others):,} more" if others else "examples"
        by_kind[finding.kind].append(f"{finding.message(corpus)} `seqdm inspect` shows {more}.")
    for message in chain(*map(first_few, by_kind.values())):
        if message not in already_given:
            already_given.add(message)
            warnings.warn(message, stacklevel=2)


def _lacks_english(inspector: Inspector) -> bool:
    return "en" not in map(code_of, inspector.corpus.spec.langs.values())


def _review(inspector: Inspector, filters: Filters) -> list[Finding]:
    """Return a corpus's findings. Those whose pairs a filter drops are not serious."""
    findings, spec = _cached_findings(inspector), inspector.corpus.spec
    if filters.check_language and not spec.messages:
        findings += check_languages_of(inspector)
    if spec.split != "train":
        return findings
    return [
        replace(finding, serious=False, remedy="They are dropped.")
        if finding.dropped_by and getattr(filters, finding.dropped_by)
        else finding
        for finding in findings
    ]


def _cached_findings(inspector: Inspector) -> list[Finding]:
    def run_checks() -> list[dict[str, Any]]:
        sample = inspector.sample()
        return [asdict(finding) for check in CHECKS for finding in check(inspector, sample)]

    # The key has all that a check may read beside the encoded corpus.
    tokenization = changed_fields(inspector.tokenization)
    if inspector.tokenization.is_object:
        tokenization["pretrained"] = "an object"
    raw, is_training = inspector.raw, inspector.corpus.spec.split == "train"
    context = [tokenization, raw.table, raw.suffixes, is_training]
    key = ["findings", CHECKS_VERSION, list(CHECKS.values()), context]
    return [Finding(**fields) for fields in inspector.memoized(key, run_checks)]


def _unless_expected(corpus: EncodedCorpus, finding: Finding) -> Finding:
    """A finding of a kind that its corpus expects is still listed, but is not serious."""
    is_expected = finding.kind in (corpus.spec.expected_findings or [])
    return replace(finding, serious=False) if is_expected else finding
