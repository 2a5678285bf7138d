"""Encode one chunk into its share of each file. Any process can, as it needs nothing else."""

from typing import NamedTuple

import numpy as np

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.errors import SeqdmError
from seqdm.hashing import hash_texts
from seqdm.prepared.rendering import Rendering
from seqdm.prepared.store import EMPTY, MALFORMED
from seqdm.tokenization.factors import encode_factors, factor_keys
from seqdm.tokenization.ragged import bytes_and_offsets

Shard = dict[str, np.ndarray]


class Task(NamedTuple):
    chunk: Chunk
    start: int = 0  # its first pair's number in the store
    last: tuple[int, int] = (-1, -1)  # the file and line of the pair before that


def encode_shard(rendering: Rendering, keeps_text: bool, task: Task) -> Shard:
    chunk = task.chunk
    corpus, vocabulary, rendered = rendering.corpus, rendering.vocabulary, rendering.encode(chunk)
    shard = {} if rendered.truncated is None else {"truncated": rendered.truncated}
    empty = np.zeros(len(chunk), bool)
    for side, (ids, lengths) in rendered.sides.items():
        texts, encoder = chunk.columns[side], vocabulary.encoder(side)
        empty |= is_blank(texts) | (lengths == 0)
        shard[f"{side}.ids"] = ids.astype(_id_type(encoder.size))
        shard[f"{side}.offsets"] = lengths
        shard[f"{side}.hashes"] = hash_texts(texts)
        if keys := factor_keys(vocabulary, side):
            labels = encode_factors(chunk, side, rendering.marked_prefix(side), vocabulary, corpus)
            size = max(len(vocabulary.factors[key]) for key in keys)
            shard[f"{side}.factors"] = labels.astype(_id_type(size))
    for key in [*corpus.langs, *corpus.further_references, *corpus.prompt_columns] * keeps_text:
        shard[f"{key}.text"], offsets = bytes_and_offsets(chunk.columns[key])
        shard[f"{key}.text_ends"] = np.diff(offsets)
    if corpus.extras:
        columns = [_numbers(chunk, key, name, empty) for key, name in corpus.extras.items()]
        shard["extras"] = np.stack(columns, axis=1)
    shard["flags"] = np.where(empty, EMPTY, 0).astype(np.uint8)
    if chunk.malformed is not None:
        shard["flags"][chunk.malformed] = MALFORMED
    return shard | {"places": _places(*task)}


def _numbers(chunk: Chunk, key: str, name: str, empty: np.ndarray) -> np.ndarray:
    """An empty pair may lack its number."""
    values = np.zeros(len(chunk))
    for row, cell in enumerate(chunk.columns[key].to_pylist()):
        try:
            values[row] = float(cell or "0" * int(empty[row]))
        except ValueError:
            raise SeqdmError(
                f"{chunk.place(row)}: the extra column {name!r} holds {cell!r:.60}. Make it a "
                "number, with a point for decimals."
            ) from None
    return values


def _id_type(size: int) -> type:
    return np.uint16 if size <= 1 << 16 else np.uint32


def _places(chunk: Chunk, start: int, last: tuple[int, int]) -> np.ndarray:
    """(pair, file, line) wherever a pair's line does not follow on from the one before."""
    previous = last[1] if last[0] == chunk.file else -1
    jumps = np.flatnonzero(np.diff(chunk.lines, prepend=previous) != 1)
    columns = [start + jumps, np.full(len(jumps), chunk.file), chunk.lines[jumps]]
    return np.stack(columns, axis=1).astype(np.int64)
