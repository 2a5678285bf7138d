"""Errors, warnings and the logger."""

import logging
import sys
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

Failure = TypeVar("Failure", bound=Exception)
_HIDDEN_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")  # controls, surrogates, line and paragraph separators
_BIDI_CONTROLS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def visible(text: str) -> str:
    """Spell out the characters that a terminal or a browser would obey or hide."""
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in _HIDDEN_CATEGORIES or character in _BIDI_CONTROLS
        else character
        for character in text
    )


def _visible_lines(message: str) -> str:
    """Return a message that is safe to print, whatever names and texts it quotes."""
    return "\n".join(map(visible, message.split("\n")))


class SeqdmError(Exception):
    """Bad input or settings. The message names the cause, the place and the fix."""

    def __str__(self) -> str:
        return _visible_lines(super().__str__())


class MissingInputError(SeqdmError):
    """An input is absent as a whole, so data prepared from it earlier may stand in."""


class _DefaultHandler(logging.Handler):
    """Prints to stderr unless the application has configured logging."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(f"seqdm: {record.getMessage()}", file=sys.stderr)


def _make_visible(record: logging.LogRecord) -> bool:
    record.msg, record.args = _visible_lines(record.getMessage()), ()
    return True


log = logging.getLogger("seqdm")
log.addFilter(_make_visible)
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


def warn(message: str, stacklevel: int = 1) -> None:
    """Give a warning as `warnings.warn` does, with any control characters spelled out."""
    warnings.warn(_visible_lines(message), stacklevel=stacklevel + 1)


def warn_of_each(messages: Sequence[str]) -> None:
    """Warn with the first few of some messages that are each about one corpus."""
    for message in first_few(messages):
        warn(message, stacklevel=3)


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
