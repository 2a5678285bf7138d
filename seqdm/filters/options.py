"""The filters' settings."""

from dataclasses import dataclass

from seqdm.errors import SeqdmError
from seqdm.functions import Function
from seqdm.validation import check_fields


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which training pairs are kept. Empty ones never are. A change seldom re-encodes.

    Args:
        max_length: The most tokens a side, special tokens included.
        max_target_length: The target's own limit, if it differs.
        truncate: Cut a side that is too long, instead of dropping the pair. Its eos and its
            prompt stay, and the prompt's columns give way before the source does.
        truncate_eval_source: Cut the sources of val, test and predict to `max_length` too.
        max_ratio: Drop a pair if one side has more than this many times the other's tokens.
            Only the pair's own text counts.
        deduplicate: Keep only the first of identical pairs.
        drop_overlap: Drop pairs that are also in val or test. They are counted either way.
        drop_leaks: Drop pairs that share a sentence with val or test, on either side of either.
        drop_copies: Drop pairs whose target equals their source.
        drop_misaligned: Drop the stretches in which the two sides are out of step.
        check_language: Identify every text's language, and drop the pairs in another.
        keep: A function, or its import path, from an Arrow table of `source`, `target` and the
            extra columns to a mask of the pairs to keep. It runs at every start.
    """

    max_length: int = 256
    max_target_length: int | None = None
    truncate: bool = False
    truncate_eval_source: bool = False
    max_ratio: float | None = None
    deduplicate: bool = False
    drop_overlap: bool = False
    drop_leaks: bool = False
    drop_copies: bool = False
    drop_misaligned: bool = False
    check_language: bool = False
    keep: Function = None

    def __post_init__(self) -> None:
        limits = ("max_length", "max_target_length", "max_ratio")
        check_fields(self, positive=limits, unchecked=["keep"] if callable(self.keep) else [])
        if self.max_ratio is not None and self.max_ratio < 1:
            raise SeqdmError(
                f"Filters(max_ratio={self.max_ratio}) would drop every pair: it bounds the longer "
                "side over the shorter, so it must be at least 1."
            )

    def limit(self, side: str) -> int:
        return self.max_length if side == "source" else self.max_target_length or self.max_length
