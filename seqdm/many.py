"""Keep what is said of each corpus short, where there may be thousands."""

import warnings
from collections.abc import Sequence

# A split with more corpora is summed up in the log and the report.
MOST_LISTED = 20
_MOST_WARNINGS = 3


def first_few(messages: Sequence[str]) -> list[str]:
    """The first of some like messages, each about one corpus. The last tells of the others."""
    few, others = list(messages[:_MOST_WARNINGS]), len(messages) - _MOST_WARNINGS
    if others > 0:
        few[-1] += f" The same is true of {others:,} more {'corpora' if others > 1 else 'corpus'}."
    return few


def warn_of_each(messages: Sequence[str]) -> None:
    for message in first_few(messages):
        warnings.warn(message, stacklevel=3)
