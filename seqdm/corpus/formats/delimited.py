"""Read tables whose cells stand between delimiters."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk, bad_row_error, is_blank
from seqdm.corpus.dialects import Dialect, Rows
from seqdm.corpus.header import Columns, Head, find_columns
from seqdm.errors import SeqdmError, log
from seqdm.options.spec import CorpusSpec


def read_tsv(path: Path, corpus: CorpusSpec) -> Iterator[Chunk]:
    return _read(path, corpus, corpus.delimiter or "\t", bool(corpus.quoting))


def read_csv(path: Path, corpus: CorpusSpec) -> Iterator[Chunk]:
    return _read(path, corpus, corpus.delimiter or ",;\t|", corpus.quoting is not False)


def is_tabbed(path: Path, corpus: CorpusSpec) -> bool:
    return all(len(row) > 1 for row in Dialect(path, corpus, "\t", False).head().values())


def _read(path: Path, corpus: CorpusSpec, delimiters: str, quoting: bool) -> Iterator[Chunk]:
    dialect, columns = _fitting([Dialect(path, corpus, one, quoting) for one in delimiters])
    if not columns.header_line and corpus.header is None:
        order = ", ".join(f"column {at} as {key}" for key, at in columns.positions.items())
        log.info("%s has no header that names its columns: reading %s", path, order)
    blocks = dialect.rows()
    # In training they stay, as empty pairs that are dropped, so that no pair's number moves.
    if corpus.split != "train" and columns.width > 1:
        blocks = _blanking_the_end(blocks)
    checked = False
    for rows, numbers in blocks:
        chunk, problem = _chunk(rows, numbers, columns)
        if problem and not checked:
            _refuse_or_warn(f"{path}, {problem}", dialect)
            checked = True
        yield chunk


def _chunk(rows: pa.Array, numbers: np.ndarray, columns: Columns) -> tuple[Chunk, str]:
    """The pairs, and what is wrong with the first bad row, if there is one."""
    widths = pc.list_value_length(rows).to_numpy()
    starts, cells = rows.offsets.to_numpy()[:-1], rows.values
    blank = (widths == 1) & is_blank(cells.take(starts))
    # In a one-column table a blank line is an empty text, and must keep its place.
    keep = (numbers > columns.header_line) & ~(blank & (columns.width > 1))
    skipped = int((~keep & (numbers != columns.header_line)).sum())
    widths, starts, numbers = widths[keep], starts[keep], numbers[keep]
    bad = widths != columns.width
    problem = ""
    if bad.any():
        row = bad.argmax()
        problem = f"line {numbers[row]} has {widths[row]} cells where {columns.width} are expected"
    positions = columns.positions.items()
    texts = {key: cells.take(pa.array(starts + at, mask=bad)) for key, at in positions}
    return Chunk(texts, numbers, bad, skipped), problem


def _refuse_or_warn(problem: str, dialect: Dialect) -> None:
    """Rows of the wrong width may come from cells that stand in quotes and hold line breaks."""
    corpus = dialect.corpus
    if corpus.quoting is None and not dialect.quoting and replace(dialect, quoting=True).is_even():
        message = (
            f"{problem}, but all rows fit if cells may stand in quotes, as pandas and "
            "spreadsheets write them. Set Corpus(quoting=True), or False if the quotes are text."
        )
        if corpus.bad_rows == "error":
            raise SeqdmError(message)
        warnings.warn(message, stacklevel=2)
    elif corpus.bad_rows == "error":
        raise bad_row_error(problem, "Mend the line")


def _blanking_the_end(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Turn the rows of bare delimiters that spreadsheets leave at the end into blank lines."""
    held: list[Rows] = []
    for rows, numbers in blocks:
        filled = np.flatnonzero(~is_blank(pc.binary_join(rows, pa.scalar("", pa.large_string()))))
        end = filled[-1] + 1 if len(filled) else 0
        if end:
            yield from [*held, (rows[:end], numbers[:end])]
            held = []
        if end < len(rows):
            held.append((rows[end:], numbers[end:]))
    for rows, numbers in held:
        yield pa.array([[""]] * len(rows), rows.type), numbers


def _fitting(dialects: list[Dialect]) -> tuple[Dialect, Columns]:
    """The one dialect under which the table has the wanted columns."""
    fitting, errors = [], []
    for dialect in dialects:
        width = 1.5  # a broken quote tells more than a lone column, and less than two
        try:
            spaced, head = _with_spacing(dialect)
            widths = [len(row) for row in head.values()]
            width = float(np.median(widths or [0]))
            columns = find_columns(head, dialect.path, dialect.corpus)
        except SeqdmError as error:
            errors.append((width, error))
            continue
        evenness = widths.count(columns.width) / len(widths)
        fitting.append(((columns.header_line > 0, columns.width > 1, evenness), spaced, columns))
    widest = max(errors, key=lambda item: item[0], default=None)
    best = max((score for score, _, _ in fitting), default=None)
    tied = [(dialect, columns) for score, dialect, columns in fitting if score == best]
    if widest and (not tied or (tied[0][1].width == 1 and widest[0] >= 2)):
        raise widest[1]
    if len(tied) > 1 and tied[0][1].width > 1:
        first, second = (dialect.delimiter for dialect, _ in tied[:2])
        raise SeqdmError(
            f"{dialects[0].path} can be split at {first!r} or at {second!r}. "
            "Set Corpus(delimiter=...)."
        )
    return tied[0]


def _with_spacing(dialect: Dialect) -> tuple[Dialect, Head]:
    """Take spaces for part of the delimiter, as in `"Ja.", "Yes."`, where the file shows that.

    It does if the first delimiter and most others have a space, or if one stands before a quote.
    """
    head = dialect.head()
    later = [cell for row in head.values() for cell in row[1:] if cell]
    if dialect.quoting and dialect.delimiter != " " and any(cell[0] == " " for cell in later):
        with contextlib.suppress(SeqdmError):
            spaced = replace(dialect, spaced=True)
            stripped = {at: [cell.lstrip(" ") for cell in row] for at, row in head.items()}
            if (theirs := spaced.head()) != stripped:
                return spaced, theirs
            if later[0][0] == " " and sum(cell[0] == " " for cell in later) > len(later) / 2:
                return spaced, head
    return dialect, head
