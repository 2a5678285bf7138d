"""Turn records, as JSON and TMX give them, into chunks."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.corpus import lines
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import choose_columns, takes_numbers
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

Keys = tuple[str, ...]
_KEYS_FROM = 1000
_NOT_TEXT = (AttributeError, UnicodeEncodeError, pa.ArrowTypeError, pa.ArrowInvalid)


class Records(NamedTuple):
    values: list[Any]
    lines: np.ndarray
    skipped: int = 0


def record_chunks(blocks: Iterable[Records], path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    """Blocks may be of any size."""
    blocks, first = (_checked(block, path) for block in blocks), []
    for block in blocks:
        first.append(block)
        if sum(len(one.values) for one in first) >= _KEYS_FROM:
            break
    records = [record for block in first for record in block.values][:_KEYS_FROM]
    if not records:
        return
    chosen, held, size = _choose(records, path, corpus), [], 0
    for block in chain(first, blocks):
        columns = {
            key: _column(block, keys, path, takes_numbers(key)) for key, keys in chosen.items()
        }
        held.append(Chunk(columns, block.lines, None, block.skipped))
        size += sum(texts.nbytes for texts in columns.values())
        if size >= 2 * lines.BLOCK_BYTES:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _checked(block: Records, path: Path) -> Records:
    for at, record in enumerate(block.values):
        if not isinstance(record, dict):
            raise SeqdmError(
                f"{path}, line {block.lines[at]} is no JSON object. Write one for each pair."
            )
    return block


def _joined(chunks: list[Chunk]) -> Chunk:
    columns = {
        key: pa.concat_arrays([one.columns[key] for one in chunks]) for key in chunks[0].columns
    }
    numbers = np.concatenate([one.lines for one in chunks])
    return Chunk(columns, numbers, None, sum(one.skipped for one in chunks))


def _choose(records: list[dict[str, Any]], path: Path, corpus: SplitCorpus) -> dict[str, Keys]:
    firsts: dict[Keys, Any] = {}
    for record in records:
        for key, value in record.items():
            if isinstance(value, dict):
                for name, inner in value.items():
                    firsts.setdefault((key, name), inner)
            else:
                firsts.setdefault((key,), value)
    paths = list(firsts)
    names = [".".join(keys) for keys in paths]
    positions = choose_columns(names, corpus, str(path), list(firsts.values()))
    return {key: paths[at] for key, at in positions.items()}


def _column(block: Records, keys: Keys, path: Path, numbers: bool) -> pa.Array:
    with contextlib.suppress(*_NOT_TEXT):
        return _texts(block.values, keys, numbers)
    for record, line in zip(block.values, block.lines, strict=True):
        try:
            _texts([record], keys, numbers)
        except _NOT_TEXT:
            value = record[keys[0]]
            value = value[keys[1]] if keys[1:] and isinstance(value, dict) else value
            raise SeqdmError(
                f"{path}, line {line}: {'.'.join(keys)!r} holds {value!r:.60}, which is not text. "
                "Make it a string of valid Unicode, or null."
            ) from None
    raise AssertionError("A block fails only if one of its records does")


def _texts(values: list[Any], keys: Keys, numbers: bool) -> pa.Array:
    for name in keys:
        values = [None if value is None else value.get(name) for value in values]
    if numbers:
        values = [str(value) if isinstance(value, Number) else value for value in values]
    return pa.array(values, pa.large_string())
