"""How seqdm speaks to its user: one error type and one logger."""

import logging
import sys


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
