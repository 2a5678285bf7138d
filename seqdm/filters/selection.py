"""Apply the rules in order, and count why each pair that is not kept is dropped."""

import warnings
from dataclasses import replace

import numpy as np

from seqdm.cache.sharing import Arrays, Sharing
from seqdm.errors import SeqdmError
from seqdm.filters import (
    copied,
    duplicates,
    held_out,
    keep,
    misaligned,
    overlapping,
    ratio,
    too_long,
    unusable,
    wrong_language,
)
from seqdm.filters.options import Filters
from seqdm.filters.rule import Candidates, Rule
from seqdm.findings.examination import Examination
from seqdm.prepared.corpus import KEPT, PreparedCorpus, Selection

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
    duplicates.Duplicates,
]
REASONS = ("kept", *(rule.reason for rule in RULES))
_LARGE_SHARE = 0.1


def select(
    examined: list[Examination], held: list[np.ndarray], scored: list[PreparedCorpus]
) -> list[PreparedCorpus]:
    """The corpora with their selections. Large drops give a warning, and total ones an error."""
    candidates, filters = Candidates(examined, held, scored), examined[0].settings.filters
    corpora = [one.corpus for one in examined]
    rules = [rule for rule in (kind(candidates) for kind in RULES) if rule.is_on]
    key = [
        [[corpus.store.checksum, corpus.identity, corpus.frame.shifted] for corpus in corpora],
        [[rule.reason, rule.key()] for rule in rules],
        repr(replace(filters, keep=None)),
        [corpus.store.checksum for corpus in scored],
    ]
    sharing = Sharing(key, sum(map(len, corpora)))
    arrays = sharing.arrays("selection", lambda: _apply(rules, candidates))
    return [
        _selected(corpus, filters, arrays[f"reasons {at}"], arrays[f"overlap {at}"])
        for at, corpus in enumerate(corpora)
    ]


def _apply(rules: list[Rule], candidates: Candidates) -> Arrays:
    """Each corpus's reasons, and its rows that are also in val or test."""
    stores = [one.corpus.store for one in candidates.examined]
    candidates.reasons = [np.full(len(store), KEPT, np.uint8) for store in stores]
    for rule in rules:
        for at, store in enumerate(stores):
            for block in store.blocks():
                reasons = candidates.reasons[at][block]
                reasons[rule.drops(at, block) & (reasons == KEPT)] = REASONS.index(rule.reason)
    arrays: Arrays = {}
    for at, reasons in enumerate(candidates.reasons):
        arrays |= {f"reasons {at}": reasons, f"overlap {at}": _overlapping_rows(candidates, at)}
    return arrays


def _overlapping_rows(candidates: Candidates, at: int) -> np.ndarray:
    """The rows that are also in val or test, unless a rule before `overlap` has dropped them."""
    store, found = candidates.examined[at].corpus.store, []
    for block in store.blocks():
        reasons = candidates.reasons[at][block]
        reached = (reasons == KEPT) | (reasons >= REASONS.index("overlap"))
        overlap = candidates.scored_pairs.contains(store, block)
        found.append(np.flatnonzero(reached & overlap) + block.start)
    return np.concatenate(found)


def _selected(
    corpus: PreparedCorpus, filters: Filters, reasons: np.ndarray, overlap: np.ndarray
) -> PreparedCorpus:
    totals = np.zeros(len(REASONS), np.int64)
    for block in corpus.store.blocks():
        totals += np.bincount(reasons[block], minlength=len(REASONS))
    counts = dict(zip(REASONS, totals.tolist(), strict=True))
    _check_drops(corpus, counts, filters)
    return replace(corpus, selection=Selection(reasons, counts, overlap))


def _check_drops(corpus: PreparedCorpus, counts: dict[str, int], filters: Filters) -> None:
    drops = {reason: counts[reason] for reason in REASONS[1:] if counts[reason]}
    if counts["kept"]:
        drops.pop("held_out", None)
    read, dropped = len(corpus), sum(drops.values())
    if dropped <= _LARGE_SHARE * read:
        return
    causes = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
    remedies = " ".join(
        rule.remedy.format(**vars(filters))
        for rule in RULES
        if rule.reason in drops
        and (not counts["kept"] or drops[rule.reason] == max(drops.values()))
    )
    message = f"{dropped:,} of the {read:,} pairs in {corpus.files[0]} are dropped ({causes})."
    if not counts["kept"]:
        raise SeqdmError(f"{message} None is left. {remedies}")
    warnings.warn(f"{message} {remedies} `seqdm inspect` shows them.", stacklevel=2)
