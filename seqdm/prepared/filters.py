"""Decide which training pairs are kept, and why each of the others is not."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.hashing import digest_array
from seqdm.prepared.checks.examination import Examination
from seqdm.prepared.checks.language import FINE, is_mislabelled
from seqdm.prepared.corpus import KEPT, PreparedCorpus, Selection
from seqdm.prepared.equality import PairSet, is_copy, mark_duplicates
from seqdm.prepared.keeping import kept_by
from seqdm.prepared.options import Filters
from seqdm.prepared.store import EMPTY, MALFORMED, Store
from seqdm.prepared.truncation import room_of
from seqdm.sharing import Arrays, Sharing

_LARGE_SHARE = 0.1


@dataclass(frozen=True)
class Block:
    """Consecutive pairs of a training corpus, and all that a filter may ask about them."""

    examined: Examination
    rows: slice
    filters: Filters
    held_out: np.ndarray  # the corpus's held-out rows, in order
    unseen: PairSet  # the pairs of val and test
    wanted: np.ndarray | None  # the whole corpus's mask from `keep`

    @property
    def corpus(self) -> PreparedCorpus:
        return self.examined.corpus

    def lengths(self, side: str) -> np.ndarray:
        return self.corpus.store.lengths(side, self.rows)


# True for each pair to drop. False alone stands for a filter that is off.
Mask = np.ndarray | bool


def _malformed(block: Block) -> Mask:
    return block.corpus.store["flags"][block.rows] == MALFORMED


def _empty(block: Block) -> Mask:
    return block.corpus.store["flags"][block.rows] == EMPTY


def _held_out(block: Block) -> Mask:
    rows = np.arange(block.rows.start, block.rows.stop)
    return bool(len(block.held_out)) and np.isin(rows, block.held_out, kind="table")


def _too_long(block: Block) -> Mask:
    room, corpus = room_of(block.corpus.frame, block.filters), block.corpus
    return np.any([corpus.tokens(side, block.rows) > room[side] for side in corpus.store.sides], 0)


def _ratio(block: Block) -> Mask:
    if block.filters.max_ratio is None:
        return False
    source = np.maximum(block.lengths("source") - block.corpus.frame.prefix_tokens, 1)
    target = block.lengths("target")
    return np.maximum(source, target) > block.filters.max_ratio * np.minimum(source, target)


def _misaligned(block: Block) -> Mask:
    if not block.filters.drop_misaligned:
        return False
    start, mask = block.rows.start, np.zeros(block.rows.stop - block.rows.start, bool)
    for first, last in block.examined.misaligned:
        mask[max(first - start, 0) : max(last + 1 - start, 0)] = True
    return mask


def _copy(block: Block) -> Mask:
    return block.filters.drop_copies and is_copy(block.corpus.store, block.rows)


def _language(block: Block) -> Mask:
    if not block.filters.check_language or is_mislabelled(block.examined.languages):
        return False
    return block.examined.languages[block.rows] != FINE


def _unwanted(block: Block) -> Mask:
    return block.wanted is not None and ~block.wanted[block.rows]


def _overlap(block: Block) -> Mask:
    return block.unseen.contains(block.corpus.store, block.rows)


class _Filter(NamedTuple):
    drops: Callable[[Block], Mask] | None
    remedy: str


# A pair that fails several filters counts under the first.
FILTERS = {
    "malformed": _Filter(_malformed, "Check the delimiter."),
    "empty": _Filter(_empty, "Check the files and the column names."),
    "held_out": _Filter(_held_out, "Lower val_share."),
    "misaligned": _Filter(_misaligned, "Mend the files where they are out of step."),
    "copy": _Filter(_copy, "Check that source and target are not the same text."),
    "language": _Filter(_language, "Check the files and the language names."),
    "too_long": _Filter(
        _too_long,
        "Raise Filters(max_length={max_length}), which counts any prompt, or set truncate=True.",
    ),
    "ratio": _Filter(
        _ratio, "Raise Filters(max_ratio={max_ratio}), and check that the sides are aligned."
    ),
    "keep": _Filter(_unwanted, "Check the function in Filters(keep=...)."),
    "overlap": _Filter(_overlap, "Check that val and test differ from train."),
    # Found afterwards, since no one block can tell.
    "duplicate": _Filter(None, "Check that no corpus is listed twice."),
}
REASONS = ("kept", *FILTERS)


def select(
    examined: list[Examination], held_out: list[np.ndarray], filters: Filters, scored: list[Store]
) -> list[PreparedCorpus]:
    """The corpora with their selections. Large drops give a warning, and total ones an error."""
    corpora = [one.corpus for one in examined]
    masks = [None if filters.keep is None else kept_by(filters.keep, one) for one in examined]

    def make() -> Arrays:
        unseen = PairSet([(store, slice(None)) for store in scored])
        arrays, directions = {}, defaultdict(list)
        for at, (one, held, wanted) in enumerate(zip(examined, held_out, masks, strict=True)):
            store = one.corpus.store
            blocks = [Block(one, rows, filters, held, unseen, wanted) for rows in store.blocks()]
            arrays[f"reasons {at}"], arrays[f"overlap {at}"] = _apply_filters(blocks)
            directions[_direction(one.corpus)].append((store, arrays[f"reasons {at}"]))
        for group in directions.values() if filters.deduplicate else ():
            mark_duplicates(group, REASONS.index("duplicate"))
        return arrays

    key = [
        [[one.store.checksum, repr(one.frame), one.room, _direction(one)] for one in corpora],
        [digest_array(rows) for rows in (*held_out, *masks) if rows is not None],
        repr(replace(filters, keep=None)),
        [store.checksum for store in scored],
    ]
    arrays = Sharing(key, sum(map(len, corpora))).arrays("selection", make)
    return [
        _selected(corpus, filters, arrays[f"reasons {at}"], arrays[f"overlap {at}"])
        for at, corpus in enumerate(corpora)
    ]


def _direction(corpus: PreparedCorpus) -> tuple[str | None, ...]:
    return corpus.options.source_lang, corpus.options.target_lang, corpus.options.tag


def _apply_filters(blocks: list[Block]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's reason, and the overlapping rows, dropped or not."""
    reasons, overlap = np.zeros(len(blocks[0].corpus), np.uint8), []
    for block in blocks:
        marks = reasons[block.rows]
        for code, (drops, _) in enumerate(FILTERS.values(), 1):
            if drops is not None:
                marks[drops(block) & (marks == KEPT)] = code
        overlapping = marks == REASONS.index("overlap")
        overlap.append(np.flatnonzero(overlapping) + block.rows.start)
        if not block.filters.drop_overlap:
            marks[overlapping] = KEPT
    return reasons, np.concatenate(overlap)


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
    drops = {reason: counts[reason] for reason in FILTERS if counts[reason]}
    if counts["kept"]:
        drops.pop("held_out", None)
    read, dropped = len(corpus), sum(drops.values())
    if dropped <= _LARGE_SHARE * read:
        return
    causes = ", ".join(f"{count:,} {reason}" for reason, count in drops.items())
    remedies = " ".join(
        FILTERS[reason].remedy.format(**vars(filters))
        for reason in drops
        if not counts["kept"] or drops[reason] == max(drops.values())
    )
    message = f"{dropped:,} of the {read:,} pairs in {corpus.files[0]} are dropped ({causes})."
    if not counts["kept"]:
        raise SeqdmError(f"{message} None is left. {remedies}")
    warnings.warn(f"{message} {remedies} `seqdm inspect` shows them.", stacklevel=2)
