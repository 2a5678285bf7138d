"""Read TSV and CSV files: choose the dialect, split the rows into cells, and pick the columns."""

import contextlib
import importlib.util
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import MAX_LINES_PER_ROW, Chunk, bad_row_error, is_blank, long_line_error
from seqdm.corpus.columns import MAX_COLUMNS, ColumnError
from seqdm.corpus.files import BLOCK_BYTES, read_lines
from seqdm.corpus.formats.header import Head, QuotedHeaderError, TableLayout, find_layout
from seqdm.errors import SeqdmError, log
from seqdm.options.spec import CorpusSpec

_HEAD_ROWS = 50

# Rows as lists of cells, and the line on which each starts.
Rows = tuple[pa.Array, np.ndarray]
FITS_WITH_QUOTING = (
    "all rows fit if cells may stand in quotes, as pandas and spreadsheets write them."
)
SET_QUOTING = "Set Corpus(quoting=True), or False if the quotes are text."


@dataclass(frozen=True)
class _Dialect:
    """One way to split a file into rows of cells."""

    path: Path
    spec: CorpusSpec
    delimiter: str
    quoting: bool
    skip_spaces: bool = False  # whether spaces after a delimiter belong to it

    def rows(self, block_rows: int = 20_000) -> Iterator[Rows]:
        return self._quoted_rows(block_rows) if self.quoting else self._literal_rows()

    def head(self) -> Head:
        """Return the first rows that are not blank lines."""
        head: Head = {}
        for rows, lines in self.rows(_HEAD_ROWS):
            for row, line in zip(rows, lines, strict=True):
                if len(row) > MAX_COLUMNS:
                    raise SeqdmError(
                        f"{self.path}, line {line} has over {MAX_COLUMNS:,} cells. Check its "
                        "delimiter and its line ends."
                    )
                cells = row.as_py()
                if len(cells) > 1 or cells[0].strip():
                    head[int(line)] = cells
                if len(head) == _HEAD_ROWS:
                    return head
        return head

    def gives_equal_widths(self) -> bool:
        """Return True if the whole file can be read in this way, with equally wide rows."""
        widths: set[int] = set()
        try:
            for rows, _ in self.rows():
                widths.update(np.unique(_widths(rows)[_has_text(rows)]).tolist())
                if len(widths) > 1:
                    break
        except SeqdmError:
            return False
        return len(widths) == 1

    def _line_blocks(self) -> Iterator[pa.Array]:
        encoding, limit = self.spec.sole_encoding(self.path), self.spec.max_line_bytes
        return read_lines(self.path, encoding, limit, keep_cr=self.quoting, is_table=True)

    def _literal_rows(self) -> Iterator[Rows]:
        line = 1
        for block in self._line_blocks():
            yield pc.split_pattern(block, self.delimiter), np.arange(line, line + len(block))
            line += len(block)

    def _quoted_rows(self, block_rows: int) -> Iterator[Rows]:
        # Arrow's CSV reader is faster, but cannot tell a row's line once a cell holds a newline.
        limit = self.spec.max_line_bytes
        line = 1  # on which the current row starts
        position = row_start = 0  # in characters

        def texts() -> Iterator[str]:
            nonlocal position
            for block in self._line_blocks():
                for text in block.to_pylist():
                    position += len(text) + 1
                    if position - row_start > MAX_LINES_PER_ROW * limit:
                        raise long_line_error(f"The row at {self.path}, line {line}", limit)
                    yield text + "\n"

        csv = _private_csv(limit)
        reader = csv.reader(
            texts(), delimiter=self.delimiter, skipinitialspace=self.skip_spaces, strict=True
        )
        while True:
            rows, lines, block_start = [], [], position
            try:
                for row in islice(reader, block_rows):
                    rows.append(row or [""])
                    lines.append(line)
                    line, row_start = reader.line_num + 1, position
                    if position - block_start > 2 * BLOCK_BYTES:
                        break
            except csv.Error as error:
                raise SeqdmError(
                    f"{self.path}, line {line} is not valid CSV: {error}. Mend its quotes; for "
                    "text without quoting, set Corpus(quoting=False)."
                ) from None
            if not rows:
                return
            yield pa.array(rows, pa.list_(pa.large_string())), np.array(lines)


def _private_csv(cell_limit: int) -> ModuleType:
    """Return a new instance of the module behind `csv`, which takes cells up to `cell_limit`.

    The limit is the module's state. Raising it on `csv` itself, even for a while, would change
    what every other reader in the process accepts.
    """
    module_spec = importlib.util.find_spec("_csv")
    assert module_spec and module_spec.loader
    module = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    module.field_size_limit(max(module.field_size_limit(), cell_limit))
    return module


def _widths(rows: pa.Array) -> np.ndarray:
    return pc.list_value_length(rows).to_numpy()


def _has_text(rows: pa.Array) -> np.ndarray:
    """Return True for each row that is more than delimiters and white space."""
    return ~is_blank(pc.binary_join(rows, pa.scalar("", pa.large_string())))


def read_tsv(path: Path, spec: CorpusSpec) -> Iterator[Chunk]:
    """Yield the rows of a table whose cells are by default literal, and stand between tabs."""
    return _read(path, spec, spec.delimiter or "\t", quoting=bool(spec.quoting))


def read_csv(path: Path, spec: CorpusSpec) -> Iterator[Chunk]:
    """Yield the rows of a table that by default has quoting, and whichever delimiter fits."""
    return _read(path, spec, spec.delimiter or ",;\t|", quoting=spec.quoting is not False)


def first_tabbed_rows(path: Path, spec: CorpusSpec) -> list[list[str]]:
    """Return a file's first lines that are not blank, split at tabs."""
    return list(_Dialect(path, spec, "\t", quoting=False).head().values())


def fits_only_with_quoting(path: Path, spec: CorpusSpec) -> bool:
    """Return True if `quoting` is not set, and a TSV file's rows are equally wide only with it."""
    literal = _Dialect(path, spec, spec.delimiter or "\t", quoting=False)
    if spec.quoting is not None or literal.gives_equal_widths():
        return False
    return replace(literal, quoting=True).gives_equal_widths()


def _read(path: Path, spec: CorpusSpec, delimiters: str, *, quoting: bool) -> Iterator[Chunk]:
    candidates = [_Dialect(path, spec, delimiter, quoting) for delimiter in delimiters]
    try:
        dialect, layout, _ = _choose_dialect(candidates)
    except QuotedHeaderError:
        if spec.quoting is False:
            raise
        dialect, layout, _ = _choose_dialect([replace(candidates[0], quoting=True)])
    if not layout.header_line and spec.header is None:
        order = ", ".join(f"column {column} as {key}" for key, column in layout.positions.items())
        log.info("%s has no header that names its columns: reading %s", path, order)
    blocks = dialect.rows()
    # In training such rows stay, as empty pairs that are dropped, so that no pair's number moves.
    if spec.split != "train" and layout.width > 1:
        blocks = _blank_trailing_delimiters(blocks)
    for rows, lines in blocks:
        chunk, problem = _chunk(rows, lines, layout)
        if problem and spec.bad_rows == "error":
            if not dialect.quoting and fits_only_with_quoting(path, spec):
                raise SeqdmError(f"{path}, {problem}, but {FITS_WITH_QUOTING} {SET_QUOTING}")
            raise bad_row_error(f"{path}, {problem}", "Mend the line")
        yield chunk


def _chunk(rows: pa.Array, lines: np.ndarray, layout: TableLayout) -> tuple[Chunk, str]:
    """Return the rows below the header, and what is wrong with the first bad one, if any."""
    widths = _widths(rows)
    starts, cells = rows.offsets.to_numpy()[:-1], rows.values
    keep = lines > layout.header_line
    # In a one-column table a blank line is an empty text, and must keep its place.
    if layout.width > 1:
        keep &= (widths > 1) | ~is_blank(cells.take(starts))
    skipped = int((~keep & (lines != layout.header_line)).sum())
    widths, starts, lines = widths[keep], starts[keep], lines[keep]

    malformed = widths != layout.width
    problem = ""
    if malformed.any():
        row = malformed.argmax()
        problem = f"line {lines[row]} has {widths[row]} cells where {layout.width} are expected"
    columns = {
        key: cells.take(pa.array(starts + position, mask=malformed))
        for key, position in layout.positions.items()
    }
    return Chunk(columns, lines, malformed, skipped), problem


def _blank_trailing_delimiters(blocks: Iterator[Rows]) -> Iterator[Rows]:
    """Turn the rows of bare delimiters that spreadsheets leave at the end into blank lines."""
    trailing: list[Rows] = []  # the rows since the last one with text
    for rows, lines in blocks:
        with_text = np.flatnonzero(_has_text(rows))
        end = with_text[-1] + 1 if len(with_text) else 0
        if end:
            yield from trailing
            yield rows[:end], lines[:end]
            trailing = []
        if end < len(rows):
            trailing.append((rows[end:], lines[end:]))
    for rows, lines in trailing:
        yield pa.array([[""]] * len(rows), rows.type), lines


class _Fit(NamedTuple):
    """A dialect under which the table has the wanted columns."""

    dialect: _Dialect
    layout: TableLayout
    head: Head

    @property
    def merit(self) -> tuple[bool, bool, float]:
        """A header counts most, then several columns, then the share of rows that are as wide."""
        widths = [len(row) for row in self.head.values()]
        width = self.layout.width
        return self.layout.header_line > 0, width > 1, widths.count(width) / len(widths)


class _Misfit(NamedTuple):
    """A dialect's reason for not fitting."""

    error: SeqdmError
    head: Head | None  # None if the rows could not even be split

    @property
    def width(self) -> float:
        return statistics.median(map(len, self.head.values())) if self.head else 0

    @property
    def relevance(self) -> tuple[bool, bool, float]:
        """A delimiter that splits the rows tells most, then a broken quote, then a lone column."""
        return self.width >= 2, self.head is None, self.width


def _choose_dialect(candidates: list[_Dialect]) -> _Fit:
    """Return the dialect that fits best. It is an error if none fits, or if several do alike."""
    fits, misfits = [], []
    for candidate in candidates:
        head = None
        try:
            dialect, head = _with_spacing(candidate)
            fits.append(_Fit(dialect, find_layout(head, dialect.path, dialect.spec), head))
        except SeqdmError as error:
            misfits.append(_Misfit(error, head))

    best = max(fits, key=lambda fit: fit.merit, default=None)
    # Any absent delimiter leaves one column, which is no answer if another one splits the rows.
    if best is None or (best.layout.width == 1 and any(misfit.width >= 2 for misfit in misfits)):
        misfit = max(misfits, key=lambda misfit: misfit.relevance)
        if misfit.width == 1 and isinstance(misfit.error, ColumnError):
            tried = "".join(candidate.delimiter for candidate in candidates)
            raise ColumnError(
                f"{misfit.error} Its rows were split at {tried!r}: if another character stands "
                "between the cells, name it, as in Corpus(delimiter=',')."
            )
        raise misfit.error
    tied = [fit.dialect.delimiter for fit in fits if fit.merit == best.merit]
    if len(tied) > 1 and best.layout.width > 1:
        raise SeqdmError(
            f"{best.dialect.path} can be split at {tied[0]!r} or at {tied[1]!r}. "
            "Set Corpus(delimiter=...)."
        )
    return best


def _with_spacing(dialect: _Dialect) -> tuple[_Dialect, Head]:
    """Take spaces for part of the delimiter, as in `"Ja.", "Yes."`, where the file shows that.

    It does if a space stands before a quote, or if the first delimiter and most others have one.
    """
    head = dialect.head()
    has_space = [cell.startswith(" ") for row in head.values() for cell in row[1:] if cell]
    if not dialect.quoting or dialect.delimiter == " " or not any(has_space):
        return dialect, head
    spaced = replace(dialect, skip_spaces=True)
    with contextlib.suppress(SeqdmError):
        spaced_head = spaced.head()
        stripped = {line: [cell.lstrip(" ") for cell in row] for line, row in head.items()}
        if spaced_head != stripped:  # a space hid a quote
            return spaced, spaced_head
        if has_space[0] and sum(has_space) > len(has_space) / 2:
            return spaced, head
    return dialect, head
