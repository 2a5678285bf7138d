"""Check that the tables of a corpus's sides are in step, where their ids or blank rows tell."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import ROW_ID
from seqdm.errors import SeqdmError


def check_in_step(parts: list[Chunk], names: list[str]) -> None:
    """`parts` has the same rows of each file."""
    ids = {at: part.columns[ROW_ID] for at, part in enumerate(parts) if ROW_ID in part.columns}
    # Ids such as `de-1` and `en-1`, which the files do not share, tell nothing.
    comparable = [pair for pair in pairwise(ids) if _mostly_shared(*map(ids.get, pair))]
    for pair in comparable:
        if (row := pc.index(pc.not_equal(*map(ids.get, pair)), True).as_py()) >= 0:
            first, second = (
                f"{names[at]}, line {parts[at].lines[row]} has the id {ids[at][row].as_py()[:40]!r}"
                for at in pair
            )
            raise SeqdmError(
                f"The files are not aligned: {first}, and {second}. Sort both alike. If the ids "
                "do not matter, set Corpus(source_column=..., target_column=...)."
            )
    if not comparable:
        _check_blank_rows(parts, names)


def _mostly_shared(ids: pa.Array, others: pa.Array) -> bool:
    return bool(pc.sum(pc.is_in(ids, others)).as_py() > len(ids) / 2)


def _check_blank_rows(parts: list[Chunk], names: list[str]) -> None:
    """Two files that are blank in different places may each lack a text there."""
    skipping = [at for at, part in enumerate(parts) if part.skipped]
    for at in skipping[1:]:
        first = skipping[0]
        gaps = parts[first].lines - parts[at].lines
        if gaps[0] == gaps[-1] and len(rows := np.flatnonzero(gaps != gaps[0])):
            line = min(parts[first].lines[rows[0]], parts[at].lines[rows[0]])
            raise SeqdmError(
                f"{names[first]} and {names[at]} have blank lines in different places, from line "
                f"{line} on. Write an empty text where one is missing, or remove the blank lines."
            )
