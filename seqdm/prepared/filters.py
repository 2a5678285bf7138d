"""Decide which training pairs are kept, and why each of the others is not."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from seqdm.corpus.options import SIDES
from seqdm.errors import SeqdmError
from seqdm.prepared.checks.examination import Examination
from seqdm.prepared.checks.language import FINE, is_mislabelled
from seqdm.prepared.corpus import KEPT, PreparedCorpus, Selection
from seqdm.prepared.equality import PairSet, is_copy, mark_duplicates
from seqdm.prepared.store import EMPTY, MALFORMED
from seqdm.validation import check_fields

_LARGE_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which training pairs are kept. Empty ones never are. A change re-encodes nothing.

    Args:
        max_length: The most tokens a side, special tokens included.
        max_target_length: The target's own limit, if it differs.
        truncate: Cut a side that is too long, keeping its eos, instead of dropping the pair.
        max_ratio: Drop a pair if one side has more than this many times the other's tokens.
        deduplicate: Keep only the first of identical pairs.
        drop_overlap: Drop pairs that are also in val or test. They are counted either way.
        drop_copies: Drop pairs whose target equals their source.
        drop_misaligned: Drop the stretches in which the two sides are out of step.
        check_language: Identify every text's language, and drop the pairs in another.
    """

    max_length: int = 256
    max_target_length: int | None = None
    truncate: bool = False
    max_ratio: float | None = None
    deduplicate: bool = False
    drop_overlap: bool = False
    drop_copies: bool = False
    drop_misaligned: bool = False
    check_language: bool = False

    def __post_init__(self) -> None:
        check_fields(self, positive=("max_length", "max_target_length", "max_ratio"))
        if self.max_ratio is not None and self.max_ratio < 1:
            raise SeqdmError(
                f"Filters(max_ratio={self.max_ratio}) would drop every pair: it bounds the longer "
                "side over the shorter, so it must be at least 1."
            )

    def limit(self, side: str) -> int:
        return self.max_length if side == "source" else self.max_target_length or self.max_length


@dataclass(frozen=True)
class Block:
    """Consecutive pairs of a training corpus, and all that a filter may ask about them."""

    examined: Examination
    rows: slice
    filters: Filters
    held_out: np.ndarray  # the corpus's held-out rows, in order
    unseen: PairSet  # the pairs of val and test

    @property
    def corpus(self) -> PreparedCorpus:
        return self.examined.corpus

    def lengths(self, side: str) -> np.ndarray:
        return self.corpus.store.lengths(side, self.rows)

    def over_length(self) -> np.ndarray:
        room = _room(self.corpus, self.filters)
        return np.any([self.lengths(side) > room[side] for side in self.corpus.store.sides], 0)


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
    return not block.filters.truncate and block.over_length()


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
    "too_long": _Filter(_too_long, "Raise Filters(max_length={max_length}), or set truncate=True."),
    "ratio": _Filter(
        _ratio, "Raise Filters(max_ratio={max_ratio}), and check that the sides are aligned."
    ),
    "overlap": _Filter(_overlap, "Check that val and test differ from train."),
    # Found afterwards, since no one block can tell.
    "duplicate": _Filter(None, "Check that no corpus is listed twice."),
}
REASONS = ("kept", *FILTERS)


def select(
    examined: list[Examination], held_out: list[np.ndarray], filters: Filters, unseen: PairSet
) -> list[PreparedCorpus]:
    """The corpora with their selections. Large drops give a warning, and total ones an error."""
    blocks = [
        [Block(one, rows, filters, held, unseen) for rows in one.corpus.store.blocks()]
        for one, held in zip(examined, held_out, strict=True)
    ]
    reasons, overlaps = zip(*map(_apply_filters, blocks), strict=True)
    if filters.deduplicate:
        directions = defaultdict(list)
        for corpus, marks in zip((one.corpus for one in examined), reasons, strict=True):
            direction = corpus.options.source_lang, corpus.options.target_lang, corpus.options.tag
            directions[direction].append((corpus.store, marks))
        for group in directions.values():
            mark_duplicates(group, REASONS.index("duplicate"))
    return list(map(_selected, blocks, reasons, overlaps))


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


def _selected(blocks: list[Block], reasons: np.ndarray, overlap: np.ndarray) -> PreparedCorpus:
    corpus, filters = blocks[0].corpus, blocks[0].filters
    totals, truncated = np.zeros(len(REASONS), np.int64), 0
    for block in blocks:
        totals += np.bincount(reasons[block.rows], minlength=len(REASONS))
        if filters.truncate:
            truncated += int((block.over_length() & (reasons[block.rows] == KEPT)).sum())
    counts = dict(zip(REASONS, totals.tolist(), strict=True))
    _check_drops(corpus, counts, filters)
    room = _room(corpus, filters) if filters.truncate else None
    return replace(corpus, room=room, selection=Selection(reasons, counts, overlap, truncated))


def _room(corpus: PreparedCorpus, filters: Filters) -> dict[str, int]:
    """How many text tokens fit on each side."""
    room = {side: filters.limit(side) - corpus.frame.extra(side) for side in SIDES}
    for side in SIDES:
        if room[side] < 1:
            raise SeqdmError(
                f"Filters(max_length={filters.limit(side)}) leaves no room for text beside the "
                f"{side}'s {corpus.frame.extra(side)} special tokens. Raise it."
            )
    return room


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
