"""Split a file into rows of cells: literally as TSV does, or with CSV's quoting."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import ROW_LINES, is_blank, long_line_error
from seqdm.corpus.columns import MOST_COLUMNS
from seqdm.corpus.files import BLOCK_BYTES, read_lines
from seqdm.corpus.header import Head
from seqdm.errors import SeqdmError
from seqdm.options.spec import CorpusSpec

_HEAD_ROWS = 50

# Rows as lists of cells, and the line on which each starts.
Rows = tuple[pa.Array, np.ndarray]


@dataclass(frozen=True)
class Dialect:
    path: Path
    corpus: CorpusSpec
    delimiter: str
    quoting: bool
    spaced: bool = False  # spaces after a delimiter belong to it

    def rows(self, block_rows: int = 20_000) -> Iterator[Rows]:
        return self._quoted_rows(block_rows) if self.quoting else self._literal_rows()

    def head(self) -> Head:
        rows = (
            (int(number), self._cells(row, number))
            for block, numbers in self.rows(_HEAD_ROWS)
            for number, row in zip(numbers, block, strict=True)
        )
        filled = (item for item in rows if item[1][1:] or item[1][0].strip())
        return dict(islice(filled, _HEAD_ROWS))

    def is_even(self) -> bool:
        """Whether the whole file can be read in this way, with equally wide rows."""
        widths: set[int] = set()
        try:
            for rows, _ in self.rows():
                filled = ~is_blank(pc.binary_join(rows, pa.scalar("", pa.large_string())))
                widths.update(np.unique(pc.list_value_length(rows).to_numpy()[filled]).tolist())
                if len(widths) > 1:
                    break
        except SeqdmError:
            return False
        return len(widths) == 1

    def _cells(self, row: pa.ListScalar, line: int) -> list[str]:
        if len(row) > MOST_COLUMNS:
            raise SeqdmError(
                f"{self.path}, line {line} has over {MOST_COLUMNS:,} cells. Check its delimiter "
                "and its line ends."
            )
        return row.as_py()

    def _lines(self) -> Iterator[pa.Array]:
        encoding, limit = self.corpus.sole_encoding(self.path), self.corpus.max_line_bytes
        return read_lines(self.path, encoding, limit, keep_cr=self.quoting)

    def _literal_rows(self) -> Iterator[Rows]:
        line = 1
        for block in self._lines():
            yield pc.split_pattern(block, self.delimiter), np.arange(line, line + len(block))
            line += len(block)

    def _quoted_rows(self, block_rows: int) -> Iterator[Rows]:
        # Arrow's CSV reader is faster, but cannot tell a row's line once a cell holds a newline.
        limit, line, read, row_start = self.corpus.max_line_bytes, 1, 0, 0
        csv.field_size_limit(max(csv.field_size_limit(), limit))

        def texts() -> Iterator[str]:
            nonlocal read
            for block in self._lines():
                for text in block.to_pylist():
                    if (read := read + len(text) + 1) - row_start > ROW_LINES * limit:
                        raise long_line_error(f"The row at {self.path}, line {line}", limit)
                    yield text + "\n"

        reader = csv.reader(
            texts(), delimiter=self.delimiter, skipinitialspace=self.spaced, strict=True
        )
        while True:
            rows, numbers, block_start = [], [], read
            try:
                for row in islice(reader, block_rows):
                    rows.append(row or [""])
                    numbers.append(line)
                    line, row_start = reader.line_num + 1, read
                    if read - block_start > 2 * BLOCK_BYTES:
                        break
            except csv.Error as error:
                raise SeqdmError(
                    f"{self.path}, line {line} is not valid CSV: {error}. Mend its quotes; for "
                    "text without quoting, set Corpus(quoting=False)."
                ) from None
            if not rows:
                return
            yield pa.array(rows, pa.list_(pa.large_string())), np.array(numbers)
