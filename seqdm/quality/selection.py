"""Run the filters on the training corpora, and record why each dropped pair is dropped."""

from dataclasses import replace
from typing import Any

import numpy as np

from seqdm.encode.corpus import KEPT, EncodedCorpus, Selection
from seqdm.errors import SeqdmError, warn_of_each
from seqdm.hashing import digest_array
from seqdm.options.groups import Filters
from seqdm.options.validation import changed_fields
from seqdm.quality.filters import FILTERS, Candidates, overlapping, row_format
from seqdm.storage.shared import Arrays, SharedArrays

# A Selection stores each pair's reason as its place in this list.
REASONS = ("kept", *(entry.reason for entry in FILTERS))
_LARGE_SHARE = 0.1


def select_pairs(train: Candidates) -> list[EncodedCorpus]:
    """Return the corpora with their selections. Large drops warn, and total ones are an error."""
    corpora = train.corpora
    shared = SharedArrays(_inputs_of(train), sum(map(len, corpora)))
    arrays = shared.arrays("selection", lambda: _run_filters(train))
    reasons = _by_corpus(arrays["reasons"], corpora)
    overlaps = np.split(arrays["overlap"], arrays["overlap ends"][:-1])
    selected = list(map(_with_selection, corpora, reasons, overlaps))
    messages = (_large_drop_message(corpus, train.options) for corpus in selected)
    warn_of_each(list(filter(None, messages)))
    return selected


def _inputs_of(train: Candidates) -> list[Any]:
    """Return all that the filters depend on, so that a machine's ranks can share their result."""
    return [
        REASONS,
        list(map(_inputs_of_corpus, train.corpora)),
        [[corpus.spec.split, corpus.store.checksum] for corpus in train.shared.scored],
        list(map(digest_array, [*train.held_out, *train.kept_by_user])),
        repr(replace(train.options, keep=None)),
        train.guards_val,
    ]


def _inputs_of_corpus(corpus: EncodedCorpus) -> list[Any]:
    # A data set or a function in memory has no name on which the ranks agree.
    in_memory = ("data", "augment", "augmentation")
    options = {
        name: value for name, value in changed_fields(corpus.spec).items() if name not in in_memory
    }
    framing = [corpus.frame.shifted, row_format(corpus)]
    return [corpus.store.checksum, corpus.identity, framing, options]


def _run_filters(train: Candidates) -> Arrays:
    """Return every pair's reason, and each corpus's rows that are also in val or test."""
    corpora = train.corpora
    all_reasons = np.full(sum(map(len, corpora)), KEPT, np.uint8)
    for corpus, reasons in zip(corpora, _by_corpus(all_reasons, corpora), strict=True):
        train.reasons[corpus.name] = reasons
    for entry in FILTERS:
        if entry.is_on(train.options):
            for corpus, rows in entry.find_drops(train):
                reasons = train.reasons[corpus.name]
                reasons[rows[reasons[rows] == KEPT]] = REASONS.index(entry.reason)
    overlaps = _overlapping_rows(train)
    ends = np.cumsum(list(map(len, overlaps)))
    return {"reasons": all_reasons, "overlap": np.concatenate(overlaps), "overlap ends": ends}


def _overlapping_rows(train: Candidates) -> list[np.ndarray]:
    """Return each corpus's rows that are in val or test, and pass the filters before `overlap`."""
    parts: dict[str, list[np.ndarray]] = {corpus.name: [] for corpus in train.corpora}
    for corpus, rows in overlapping(train):
        reasons = train.reasons[corpus.name][rows]
        parts[corpus.name].append(rows[(reasons == KEPT) | (reasons >= REASONS.index("overlap"))])
    return list(map(np.concatenate, parts.values()))


def _by_corpus(values: np.ndarray, corpora: list[EncodedCorpus]) -> list[np.ndarray]:
    """Split an array that has a value for each pair of all the corpora into a view for each."""
    return np.split(values, np.cumsum(list(map(len, corpora)))[:-1])


def _with_selection(
    corpus: EncodedCorpus, reasons: np.ndarray, overlap: np.ndarray
) -> EncodedCorpus:
    totals = np.zeros(len(REASONS), np.int64)
    for block in corpus.store.blocks():
        totals += np.bincount(reasons[block], minlength=len(REASONS))
    counts = dict(zip(REASONS, totals.tolist(), strict=True))
    return replace(corpus, selection=Selection(reasons, counts, overlap))


def _large_drop_message(corpus: EncodedCorpus, options: Filters) -> str:
    """Return the warning for a corpus that loses many pairs, or "". Raise if it loses all."""
    assert corpus.selection is not None
    counts = corpus.selection.counts
    drops = {reason: counts[reason] for reason in REASONS[1:] if counts[reason]}
    if counts["kept"]:
        drops.pop("held_out", None)
    read, dropped = len(corpus), sum(drops.values())
    if dropped <= _LARGE_SHARE * read:
        return ""
    causes = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
    place = f"{corpus.files[0]} ({corpus.name})" if corpus.spec.declared else corpus.files[0]
    message = f"{dropped:,} of the {read:,} pairs in {place} are dropped ({causes})."
    if not counts["kept"]:
        raise SeqdmError(f"{message} None is left. {_remedies(list(drops), options)}")
    commonest = [reason for reason, count in drops.items() if count == max(drops.values())]
    return f"{message} {_remedies(commonest, options)} `seqdm inspect` shows them."


def _remedies(reasons: list[str], options: Filters) -> str:
    remedies = (entry.remedy for entry in FILTERS if entry.reason in reasons)
    return " ".join(remedy.format(**vars(options)) for remedy in remedies)
