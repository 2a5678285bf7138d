"""Read TSV (literal cells, no quoting) and CSV (RFC 4180 quoting)."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus import lines
from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.columns import choose_columns, column_error, matches, wanted_columns
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError, log

_HEAD_ROWS = 50

# Rows as lists of cells, and the line on which each starts.
Rows = tuple[pa.Array, np.ndarray]


@dataclass
class _Layout:
    columns: dict[str, int]
    width: int
    header_line: int  # 0 without a header


def read_tsv(path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    head = _head(_tsv_rows(path, corpus))
    return _chunks(_tsv_rows(path, corpus), _layout(head, path, corpus), path, corpus)


def read_csv(path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    delimiter, layout = _csv_dialect(path, corpus)
    return _chunks(_csv_rows(path, corpus, delimiter), layout, path, corpus)


def _chunks(
    blocks: Iterator[Rows], layout: _Layout, path: Path, corpus: SplitCorpus
) -> Iterator[Chunk]:
    if not layout.header_line and corpus.header is None:
        order = ", ".join(f"column {at} as {key}" for key, at in layout.columns.items())
        log.info("%s has no header that names its columns: reading %s", path, order)
    for rows, numbers in blocks:
        widths = pc.list_value_length(rows).to_numpy()
        starts, cells = rows.offsets.to_numpy()[:-1], rows.values
        blank = (widths == 1) & is_blank(cells.take(starts))
        # In a one-column table a blank line is an empty text, and must keep its place.
        keep = (numbers > layout.header_line) & ~(blank & (layout.width > 1))
        skipped = int((~keep & (numbers != layout.header_line)).sum())
        widths, starts, numbers = widths[keep], starts[keep], numbers[keep]
        bad = widths != layout.width
        if bad.any() and corpus.bad_rows == "error":
            row = bad.argmax()
            raise SeqdmError(
                f"{path}, line {numbers[row]} has {widths[row]} cells where {layout.width} are "
                "expected. Mend the line, or drop such rows from training with "
                "Corpus(bad_rows='drop')."
            )
        columns = {
            key: cells.take(pa.array(starts + at, mask=bad)) for key, at in layout.columns.items()
        }
        yield Chunk(columns, numbers, bad, skipped)


def _tsv_rows(path: Path, corpus: SplitCorpus) -> Iterator[Rows]:
    line = 1
    for block in _lines(path, corpus, keep_cr=False):
        cells = pc.split_pattern(block, corpus.delimiter or "\t")
        yield cells, np.arange(line, line + len(block))
        line += len(block)


def _csv_rows(
    path: Path, corpus: SplitCorpus, delimiter: str, block_rows: int = 20_000
) -> Iterator[Rows]:
    # Arrow's CSV reader is faster, but cannot tell a row's line once a cell holds a newline.
    csv.field_size_limit(max(csv.field_size_limit(), corpus.max_line_bytes))
    texts = chain.from_iterable(block.to_pylist() for block in _lines(path, corpus, keep_cr=True))
    reader = csv.reader((text + "\n" for text in texts), delimiter=delimiter, strict=True)
    line = 1
    while True:
        rows, numbers, size = [], [], 0
        try:
            for row in islice(reader, block_rows):
                rows.append(row or [""])
                numbers.append(line)
                line = reader.line_num + 1
                if (size := size + sum(map(len, row))) > 2 * lines.BLOCK_BYTES:
                    break
        except csv.Error as error:
            raise SeqdmError(
                f"{path}, line {line} is not valid CSV: {error}. Mend its quotes; for text "
                "without quoting, use a .tsv file."
            ) from None
        if not rows:
            return
        yield pa.array(rows, pa.list_(pa.large_string())), np.array(numbers)


def _lines(path: Path, corpus: SplitCorpus, *, keep_cr: bool) -> Iterator[pa.Array]:
    if not isinstance(corpus.encoding, str):
        raise SeqdmError(f"{path} is one file: give Corpus(encoding=...) one encoding.")
    return lines.read_lines(path, corpus.encoding, corpus.max_line_bytes, keep_cr=keep_cr)


def _head(blocks: Iterator[Rows]) -> dict[int, list[str]]:
    """The first rows that are not blank, by line."""
    rows = (
        (int(number), row.as_py())
        for block, numbers in blocks
        for number, row in zip(numbers, block, strict=True)
    )
    return dict(islice((item for item in rows if item[1][1:] or item[1][0].strip()), _HEAD_ROWS))


def _csv_dialect(path: Path, corpus: SplitCorpus) -> tuple[str, _Layout]:
    """The one delimiter under which the table has the wanted columns."""
    fitting, errors = [], []
    for delimiter in corpus.delimiter or ",;\t|":
        try:
            head = _head(_csv_rows(path, corpus, delimiter, _HEAD_ROWS))
        except SeqdmError as error:
            errors.append((1.5, error))
            continue
        widths = [len(row) for row in head.values()]
        try:
            layout = _layout(head, path, corpus)
        except SeqdmError as error:
            errors.append((float(np.median(widths or [0])), error))
            continue
        evenness = widths.count(layout.width) / len(widths)
        fitting.append(((layout.header_line > 0, layout.width > 1, evenness), delimiter, layout))
    if not fitting:
        raise max(errors, key=lambda item: item[0])[1]
    best = max(score for score, _, _ in fitting)
    tied = [(delimiter, layout) for score, delimiter, layout in fitting if score == best]
    if len(tied) > 1 and tied[0][1].width > 1:
        raise SeqdmError(
            f"{path} can be split at {tied[0][0]!r} or at {tied[1][0]!r}. "
            "Set Corpus(delimiter=...)."
        )
    if tied[0][1].width == 1 and errors and max(width for width, _ in errors) >= 2:
        raise max(errors, key=lambda item: item[0])[1]
    return tied[0]


def _layout(head: dict[int, list[str]], path: Path, corpus: SplitCorpus) -> _Layout:
    if not head:
        raise SeqdmError(f"{path} holds only blank lines. Point at a file that holds text.")
    wanted, header = wanted_columns(corpus), corpus.header
    named = [names for names in wanted.values() if isinstance(names[0], str)]
    if header is not False and named:
        for line, row in head.items():
            if all(matches(row, names) for names in named):
                _check_title([cells for at, cells in head.items() if at < line], row, path, line)
                return _Layout(choose_columns(row, corpus, str(path)), len(row), line)
            if all(matches([cell.strip('"') for cell in row], names) for names in named):
                raise SeqdmError(
                    f"{path}, line {line} is a header in quotes, but TSV cells are literal. Name "
                    "the file .csv, which reads quoting with any delimiter."
                )

    sides = list(corpus.langs)
    widths = Counter(map(len, head.values()))
    width = max(widths, key=lambda cells: (widths[cells], cells == len(sides)))
    line, first = next(item for item in head.items() if len(item[1]) == width)
    chosen = any(getattr(corpus, f"{side}_column") is not None for side in sides)
    half_named = header is None and any(matches(first, names[:1]) for names in named)
    if named and (chosen or half_named or corpus.factors):
        choose_columns(first, corpus, str(path))
    if not named:
        columns = choose_columns(first, corpus, str(path))
    elif not chosen and (width == len(sides) or (sides == ["source"] and width == 2)):
        columns = {side: at for at, side in enumerate(sides)}
    else:
        raise column_error(f"{path} has {width} columns and no header that names {sides}", first)
    return _Layout(columns, width, line if header else 0)


def _check_title(above: list[list[str]], header: list[str], path: Path, line: int) -> None:
    """Rows above a header are passed over, so they must not look like pairs."""
    if any(len(row) == len(header) > 1 and all(map(str.strip, row)) for row in above):
        raise SeqdmError(
            f"{path}, line {line} looks like a header, but full rows stand above it. "
            "Remove them, or set Corpus(header=False) if every row is a pair."
        )
