"""The form in which every reader delivers pairs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.errors import SeqdmError


@dataclass
class Chunk:
    """Consecutive pairs from one file."""

    columns: dict[str, pa.Array]
    lines: np.ndarray  # each pair's 1-based line or row
    malformed: np.ndarray | None = None  # True where a bad row stands as an empty pair
    skipped: int = 0  # blank and title rows passed over
    file: int = 0
    file_name: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    @classmethod
    def of_texts(cls, columns: Mapping[str, Sequence[str]]) -> "Chunk":
        arrays = {key: pa.array(texts, pa.large_string()) for key, texts in columns.items()}
        return cls(arrays, np.arange(len(next(iter(arrays.values())))) + 1)

    def place(self, row: int) -> str:
        return f"{self.file_name}, line {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Chunk":
        columns = {key: texts.take(rows) for key, texts in self.columns.items()}
        malformed = None if self.malformed is None else self.malformed[rows]
        return Chunk(columns, self.lines[rows], malformed, 0, self.file, self.file_name)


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


def is_blank(texts: pa.Array) -> np.ndarray:
    blank = pc.or_(pc.utf8_is_space(texts), pc.equal(pc.binary_length(texts), 0))
    return blank.to_numpy(zero_copy_only=False)
