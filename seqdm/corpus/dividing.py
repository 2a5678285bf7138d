"""Divide a table among the directions that are declared for it, and read it once for all."""

import mmap
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from seqdm.corpus.chunk import Chunk, reversed_key
from seqdm.corpus.directions import (
    Direction,
    closest,
    declared_direction,
    directions_taken,
    rows_by_direction,
)
from seqdm.corpus.files import BLOCK_BYTES
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import SeqdmError, log
from seqdm.hashing import digest_value
from seqdm.options.spec import CorpusSpec


class DividedTable:
    """A table that states its rows' directions. The rows taken wait in a temporary file."""

    def __init__(self, whole: RawCorpus) -> None:
        self.whole = whole
        self._taken: set[Direction] = set()

    def take(self, spec: CorpusSpec) -> RawCorpus | None:
        """Return the corpus of this direction's rows, or None if it is simply the whole table."""
        whole = self.whole
        stated = {rows.direction: rows.digest for rows in whole.directions}
        swapped = []
        # Further references would be in the wrong language.
        if spec.both_directions and not spec.references:
            swapped = closest(list(stated), declared_direction(spec).swapped())
        if swapped and not closest(list(stated), declared_direction(spec)):
            own = []
        else:
            own = directions_taken(whole.directions, spec)
        swapped = [direction for direction in swapped if direction not in own]
        self._taken.update(own, swapped)
        if len(own) == len(stated) and not spec.by_language:
            return None
        if spec.has_documents and not spec.documents and Direction("", "") in stated.keys() - own:
            raise SeqdmError(
                f"{whole.names[0]} has rows without a direction, and so blank ones cannot end its "
                "documents. Name a column of document ids in Corpus(documents=...)."
            )
        rows = [[stated[direction] for direction in taken] for taken in (own, swapped)]
        return replace(
            whole,
            spec=spec,
            readers=[partial(self._read, own, swapped, file) for file in range(len(whole.readers))],
            digest=digest_value([whole.digest, rows, spec.langs]),
            whole=whole,
        )

    def count_undeclared(self) -> str:
        """Log and return a sentence on the rows that no direction takes, or "" without any."""
        stated = self.whole.directions
        left = [rows for rows in stated if rows.direction not in self._taken]
        if not left:
            return ""
        listed = ", ".join(f"{rows.size:,} {rows.direction}" for rows in left[:10])
        sentence = (
            f"{sum(rows.size for rows in left):,} of {sum(rows.size for rows in stated):,} rows "
            f"are passed over, as their direction is not declared ({listed})."
        )
        log.info("%s: %s", self.whole.names[0], sentence)
        return sentence

    def _read(self, own: list[Direction], swapped: list[Direction], file: int) -> Iterator[Chunk]:
        """Yield one file's rows of these directions, in their order and in chunks of usual size."""
        data, index = self._spooled
        pending: list[Chunk] = []
        pending_bytes = 0
        for spans in index[file]:
            for direction in filter(spans.__contains__, [*own, *swapped]):
                part = Chunk.from_bytes(data[spans[direction]])
                pending.append(part.renamed(reversed_key) if direction in swapped else part)
                pending_bytes += part.nbytes
            if pending and (pending_bytes >= BLOCK_BYTES or spans is index[file][-1]):
                chunk = replace(
                    Chunk.concatenate(pending), file=file, file_name=self.whole.names[file]
                )
                yield chunk.take(np.argsort(chunk.lines))
                pending, pending_bytes = [], 0

    @cached_property
    def _spooled(self) -> tuple[mmap.mmap, dict[int, list[dict[Direction, slice]]]]:
        """The rows taken and, for each chunk of each file, where each direction's are."""
        index = defaultdict(list)
        with tempfile.TemporaryFile() as spool:
            for chunk in self.whole.with_direction_columns():
                spans = {}
                for direction, rows in rows_by_direction(chunk).items():
                    if direction in self._taken:
                        start = spool.tell()
                        spool.write(chunk.take(rows).to_bytes())
                        spans[direction] = slice(start, spool.tell())
                index[chunk.file].append(spans)
            spool.flush()
            return mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ), index
