"""The findings as the report lists them."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from seqdm.errors import MOST_LISTED
from seqdm.options.settings import SPLITS
from seqdm.pipeline import Prepared
from seqdm.quality.finding import Finding
from seqdm.quality.inspector import Inspector

_WITH_EXAMPLES = 10  # findings of one kind in one corpus
_EXAMPLE_CHARACTERS = 200


def list_findings(prepared: Prepared) -> list[dict[str, Any]]:
    """Every split's findings, with the serious ones first."""
    splits = [split for split in SPLITS if split in prepared.findings]
    found = defaultdict(list)
    everything = (item for split in splits for item in prepared.findings[split])
    for corpus, finding in everything:
        found[corpus.spec.split, corpus.name].append(finding)
    corpora_with = Counter[tuple[str, str, bool]]()
    listed = []
    for split in splits:
        for inspector in prepared.inspectors[split]:
            findings = found[split, inspector.corpus.name]
            kinds = {(split, one.kind, one.serious) for one in findings}
            corpora_with.update(kinds)
            rare = {kind[1] for kind in kinds if corpora_with[kind] <= MOST_LISTED}
            listed += _entries(inspector, findings, rare)
    return sorted(listed, key=lambda entry: not entry["serious"])


def _entries(inspector: Inspector, findings: list[Finding], rare: set[str]) -> list[dict[str, Any]]:
    """Only the `rare` kinds, which few corpora before this one had, get examples."""
    corpus, seen, shown = inspector.corpus, Counter[str](), []
    for finding in findings:
        seen[finding.kind] += 1
        has_examples = finding.kind in rare and seen[finding.kind] <= _WITH_EXAMPLES
        shown.append(finding.examples if has_examples else [])
    examples = examples_of(inspector, sorted({row for rows in shown for row in rows}))
    entries = []
    for finding, rows in zip(findings, shown, strict=True):
        entry = {
            "kind": finding.kind,
            "split": corpus.spec.split,
            "corpus": corpus.name,
            "serious": finding.serious,
            "message": finding.message(corpus),
            "examples": [examples[row] for row in rows],
        }
        if finding.first is not None:
            files, (first, last) = corpus.store.places(np.array([finding.first, finding.last]))
            entry |= {
                "file": corpus.files[files[0]],
                "first_line": int(first),
                "last_line": int(last),
            }
            entry["indices"] = corpus.store.numbers(
                np.array([finding.first, finding.last])
            ).tolist()
        entries.append(entry | ({"lag": finding.lag} if finding.lag else {}))
    return entries


def examples_of(inspector: Inspector, rows: list[int]) -> dict[int, dict[str, Any]]:
    """The file, line and own texts of these rows, which must be in rising order."""
    if not rows:
        return {}
    corpus, examples = inspector.corpus, {}
    places = corpus.store.places(np.array(rows))
    for row, file, line, pair in zip(rows, *places, inspector.pairs(np.array(rows)), strict=True):
        examples[row] = {"file": corpus.files[file], "line": int(line)} | {
            side: f"{text[:_EXAMPLE_CHARACTERS]}…" if len(text) > _EXAMPLE_CHARACTERS else text
            for side, text in zip(corpus.store.sides, pair, strict=True)
        }
    return examples
