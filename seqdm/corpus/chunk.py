"""The form in which every reader delivers pairs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.errors import SeqdmError

# A row that spans several lines, as in CSV, JSON or TMX, may take this many times a line's limit.
ROW_LINES = 8
# The fields that have a value for each pair, or are None where all those values would be 0.
_PER_PAIR = ("malformed", "lost_codes", "documents", "row_ids")


@dataclass
class Chunk:
    """Consecutive pairs from one file."""

    columns: dict[str, pa.Array]
    lines: np.ndarray  # each pair's 1-based line or row
    malformed: np.ndarray | None = None  # True where a bad row stands as an empty pair
    skipped: int = 0  # blank and title rows passed over
    file: int = 0
    file_name: str = ""
    lost_codes: np.ndarray | None = None  # how many of TMX's inline codes are left out of each pair
    documents: np.ndarray | None = None  # a hash of the id of each pair's document
    row_ids: np.ndarray | None = None  # a hash of each row's own id, in one language's table

    def __len__(self) -> int:
        return len(self.lines)

    @classmethod
    def of_texts(cls, columns: Mapping[str, Sequence[str | bytes]]) -> "Chunk":
        arrays = {key: pa.array(texts, pa.large_string()) for key, texts in columns.items()}
        return cls(arrays, np.arange(len(next(iter(arrays.values())))) + 1)

    @classmethod
    def concatenate(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        """The pairs of the first chunk, then those of the second, and so on."""
        if len(chunks) == 1:
            return chunks[0]
        keys = chunks[0].columns
        return cls(
            {key: pa.concat_arrays([one.columns[key] for one in chunks]) for key in keys},
            np.concatenate([one.lines for one in chunks]),
            skipped=sum(one.skipped for one in chunks),
            file=chunks[0].file,
            file_name=chunks[0].file_name,
            **_combined_marks(chunks, np.concatenate),
        )

    @classmethod
    def side_by_side(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        """The columns of chunks that are equally long, with the first chunk's lines."""
        return cls(
            {key: texts for one in chunks for key, texts in one.columns.items()},
            chunks[0].lines,
            skipped=sum(one.skipped for one in chunks),
            **_combined_marks(chunks, np.maximum.reduce),
        )

    @property
    def nbytes(self) -> int:
        return sum(texts.nbytes for texts in self.columns.values())

    def __getitem__(self, rows: slice) -> "Chunk":
        """Nothing is copied. The skipped rows count in the part that has the first pair."""
        columns = {key: texts[rows] for key, texts in self.columns.items()}
        return self._with_rows(rows, columns, 0 if rows.start else self.skipped)

    def renamed(self, new_key: Callable[[str], str]) -> "Chunk":
        return replace(self, columns={new_key(key): one for key, one in self.columns.items()})

    def place(self, row: int) -> str:
        return f"{self.file_name}, line {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Chunk":
        columns = {key: texts.take(rows) for key, texts in self.columns.items()}
        return self._with_rows(rows, columns, 0)

    def _with_rows(self, rows: Any, columns: dict[str, pa.Array], skipped: int) -> "Chunk":
        marks = {name: one[rows] for name in _PER_PAIR if (one := getattr(self, name)) is not None}
        return replace(self, columns=columns, lines=self.lines[rows], skipped=skipped, **marks)


def _combined_marks(chunks: Sequence[Chunk], combine: Callable[..., np.ndarray]) -> dict[str, Any]:
    def mark_of(chunk: Chunk, name: str) -> np.ndarray:
        mark = getattr(chunk, name)
        return np.zeros(len(chunk), bool) if mark is None else mark

    used = [name for name in _PER_PAIR if any(getattr(one, name) is not None for one in chunks)]
    return {name: combine([mark_of(one, name) for one in chunks]) for name in used}


def picked(chunks: Iterable[Chunk], numbers: np.ndarray) -> Iterator[Chunk]:
    """Keep only the pairs with these numbers, which must be in rising order."""
    start = 0
    for chunk in chunks:
        first, stop = np.searchsorted(numbers, [start, start + len(chunk)])
        yield chunk.take(numbers[first:stop] - start)
        start += len(chunk)


def long_line_error(place: str, limit: int) -> SeqdmError:
    size = f"{limit >> 20} MiB" if limit % (1 << 20) == 0 else f"{limit:,} bytes"
    return SeqdmError(
        f"{place} is longer than the limit of {size}. Split or remove the line, "
        "or raise Corpus(max_line_bytes=...)."
    )


def bad_row_error(problem: str, remedy: str) -> SeqdmError:
    return SeqdmError(
        f"{problem}. {remedy}, or drop such rows from training with Corpus(bad_rows='drop')."
    )


def is_blank(texts: pa.Array) -> np.ndarray:
    blank = pc.or_(pc.utf8_is_space(texts), pc.equal(pc.binary_length(texts), 0))
    return blank.to_numpy(zero_copy_only=False)
