"""Errors, warnings and the logger."""

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

Failure = TypeVar("Failure", bound=Exception)


class SeqdmError(Exception):
    """Bad input or settings. The message names the cause, the place and the fix."""


class MissingInputError(SeqdmError):
    """An input is absent as a whole, so data prepared from it earlier may stand in."""


class _DefaultHandler(logging.Handler):
    """Prints to stderr unless the application has configured logging."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(f"seqdm: {record.getMessage()}", file=sys.stderr)


log = logging.getLogger("seqdm")
log.addHandler(_DefaultHandler())
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


# A split with more corpora is summed up in the log and the report.
MOST_LISTED = 20
_MAX_WARNINGS = 3


def first_few(messages: Sequence[str]) -> list[str]:
    """Return the first few of some messages that are each about one corpus, and count the rest."""
    shown, left_out = list(messages[:_MAX_WARNINGS]), len(messages) - _MAX_WARNINGS
    if left_out > 0:
        shown[-1] += (
            f" The same is true of {left_out:,} more {'corpora' if left_out > 1 else 'corpus'}."
        )
    return shown


def warn_of_each(messages: Sequence[str]) -> None:
    """Warn with the first few of some messages that are each about one corpus."""
    for message in first_few(messages):
        warnings.warn(message, stacklevel=3)


def narrow_down(
    attempt: Callable[[slice], object], count: int, error: Failure
) -> tuple[range, Failure]:
    """Find the rows that make a call fail, so that a message can name their line.

    `attempt` has raised `error` on `count` rows. Returns the smallest range found by halving on
    which it still raises that type of error, and the error there.
    """
    rows = range(count)
    while len(rows) > 1:
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            try:
                attempt(slice(half.start, half.stop))
            except type(error) as narrower:
                rows, error = half, narrower
                break
        else:  # it fails only on both halves together
            break
    return rows, error
