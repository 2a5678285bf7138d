"""Apply the rules in order, and count why each pair that is not kept is dropped."""

from dataclasses import replace

import numpy as np

from seqdm.encode.corpus import KEPT, EncodedCorpus, Selection
from seqdm.errors import SeqdmError, warn_of_each
from seqdm.filters import (
    copied,
    duplicates,
    held_out,
    keep,
    leaking,
    misaligned,
    overlapping,
    ratio,
    too_long,
    unusable,
    wrong_language,
)
from seqdm.filters.rule import Candidates, Rule
from seqdm.options.groups import Filters
from seqdm.storage.shared import Arrays, SharedArrays

# A pair that fails several rules counts under the first.
RULES: list[type[Rule]] = [
    unusable.Malformed,
    unusable.Empty,
    held_out.HeldOut,
    misaligned.Misaligned,
    copied.Copied,
    wrong_language.WrongLanguage,
    too_long.TooLong,
    ratio.Ratio,
    keep.Keep,
    overlapping.Overlapping,
    leaking.Leaking,
    duplicates.Duplicates,
]
REASONS = ("kept", *(rule.reason for rule in RULES))
_LARGE_SHARE = 0.1


def select(candidates: Candidates) -> list[EncodedCorpus]:
    """The corpora with their selections. Large drops give a warning, and total ones an error."""
    corpora = [one.corpus for one in candidates.examined]
    filters = candidates.examined[0].settings.filters
    rules = [rule for rule in (kind(candidates) for kind in RULES) if rule.is_on]
    key = [
        [[corpus.store.checksum, corpus.identity, corpus.frame.shifted] for corpus in corpora],
        [[rule.reason, rule.key()] for rule in rules],
        repr(replace(filters, keep=None)),
        [corpus.store.checksum for corpus in candidates.shared.scored],
    ]
    sharing = SharedArrays(key, sum(map(len, corpora)))
    arrays = sharing.arrays("selection", lambda: _apply(rules, candidates))
    reasons = _by_corpus(arrays["reasons"], corpora)
    overlaps = np.split(arrays["overlap"], arrays["overlap ends"][:-1])
    selected = list(map(_selected, corpora, reasons, overlaps))
    warn_of_each([text for corpus in selected if (text := _large_drop(corpus, filters))])
    return selected


def _by_corpus(values: np.ndarray, corpora: list[EncodedCorpus]) -> list[np.ndarray]:
    """Views of an array that has a value for each pair of all the corpora."""
    return np.split(values, np.cumsum(list(map(len, corpora)))[:-1])


def _apply(rules: list[Rule], candidates: Candidates) -> Arrays:
    """Every pair's reason, and each corpus's rows that are also in val or test."""
    corpora = [one.corpus for one in candidates.examined]
    everything = np.full(sum(map(len, corpora)), KEPT, np.uint8)
    candidates.reasons = _by_corpus(everything, corpora)
    blocks = [(at, block) for at, corpus in enumerate(corpora) for block in corpus.store.blocks()]
    for rule in rules:
        for at, block in blocks:
            reasons = candidates.reasons[at][block]
            reasons[rule.drops(at, block) & (reasons == KEPT)] = REASONS.index(rule.reason)
    overlaps = [_overlapping_rows(candidates, at) for at in range(len(corpora))]
    ends = np.cumsum(list(map(len, overlaps)))
    return {"reasons": everything, "overlap": np.concatenate(overlaps), "overlap ends": ends}


def _overlapping_rows(candidates: Candidates, at: int) -> np.ndarray:
    """The rows that are also in val or test, unless a rule before `overlap` has dropped them."""
    store, found = candidates.examined[at].corpus.store, []
    for block in store.blocks():
        reasons = candidates.reasons[at][block]
        reached = (reasons == KEPT) | (reasons >= REASONS.index("overlap"))
        overlap = candidates.scored_pairs.contains(store, block)
        found.append(np.flatnonzero(reached & overlap) + block.start)
    return np.concatenate(found)


def _selected(corpus: EncodedCorpus, reasons: np.ndarray, overlap: np.ndarray) -> EncodedCorpus:
    totals = np.zeros(len(REASONS), np.int64)
    for block in corpus.store.blocks():
        totals += np.bincount(reasons[block], minlength=len(REASONS))
    counts = dict(zip(REASONS, totals.tolist(), strict=True))
    return replace(corpus, selection=Selection(reasons, counts, overlap))


def _large_drop(corpus: EncodedCorpus, filters: Filters) -> str:
    """The warning to give, if any. A corpus that has no pair left is an error."""
    assert corpus.selection is not None
    counts = corpus.selection.counts
    drops = {reason: counts[reason] for reason in REASONS[1:] if counts[reason]}
    if counts["kept"]:
        drops.pop("held_out", None)
    read, dropped = len(corpus), sum(drops.values())
    if dropped <= _LARGE_SHARE * read:
        return ""
    causes = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
    remedies = " ".join(
        rule.remedy.format(**vars(filters))
        for rule in RULES
        if rule.reason in drops
        and (not counts["kept"] or drops[rule.reason] == max(drops.values()))
    )
    place = f"{corpus.files[0]} ({corpus.name})" if corpus.spec.declared else corpus.files[0]
    message = f"{dropped:,} of the {read:,} pairs in {place} are dropped ({causes})."
    if not counts["kept"]:
        raise SeqdmError(f"{message} None is left. {remedies}")
    return f"{message} {remedies} `seqdm inspect` shows them."
