"""Turn JSON's objects into chunks."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk, bad_row_error
from seqdm.corpus.columns import MOST_COLUMNS, choose_columns, takes_numbers
from seqdm.corpus.conversations import as_json
from seqdm.corpus.files import BLOCK_BYTES
from seqdm.options.spec import CorpusSpec

Keys = tuple[str, ...]  # the way to a value: its key, or its object's key and its own

_KEYS_FROM = 1000  # objects
_WIDEST_INNER = 1000  # keys. A wider object inside a row holds data, and no columns
_NOT_TEXT = (AttributeError, UnicodeEncodeError, pa.ArrowTypeError, pa.ArrowInvalid)


class Records(NamedTuple):
    values: list[Any]  # None for a bad row that is to be dropped
    lines: np.ndarray
    skipped: int = 0


def record_chunks(
    read: Callable[[], Iterable[Records]], path: Path, corpus: CorpusSpec
) -> Iterator[Chunk]:
    """The first objects are read twice, since holding them for their keys could fill the memory."""

    def blocks() -> Iterator[Records]:
        return (_only_objects(block, path, corpus) for block in read())

    objects = (one for block in blocks() for one in block.values if one is not None)
    if not (firsts := _first_values(islice(objects, _KEYS_FROM))):
        return
    paths, held, size = list(firsts), [], 0
    names = [".".join(keys) for keys in paths]
    positions = choose_columns(names, corpus, str(path), list(firsts.values()))
    chosen = {key: paths[at] for key, at in positions.items()}
    for block in blocks():
        held.append(_chunk(block, chosen, path, corpus))
        size += held[-1].nbytes
        if size >= 2 * BLOCK_BYTES:
            yield Chunk.concatenate(held)
            held, size = [], 0
    if held:
        yield Chunk.concatenate(held)


def _only_objects(block: Records, path: Path, corpus: CorpusSpec) -> Records:
    for at, record in enumerate(block.values):
        if not isinstance(record, dict):
            if corpus.bad_rows == "error":
                problem = f"{path}, line {block.lines[at]} is no JSON object"
                raise bad_row_error(problem, "Write one for each pair")
            block.values[at] = None
    return block


def _first_values(objects: Iterable[dict[str, Any]]) -> dict[Keys, str]:
    """The start of each column's first value, in the order in which the columns occur."""
    firsts: dict[Keys, str] = {}
    for record in objects:
        for keys, value in _cells(record):
            # Inner keys may differ in every object, and must not crowd the outer ones out.
            if keys not in firsts and len(firsts) < MOST_COLUMNS // len(keys):
                firsts[keys] = str(value)[:100] if isinstance(value, str | Number) else ""
    return firsts


def _cells(record: dict[str, Any]) -> Iterator[tuple[Keys, Any]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield (key,), value
        elif len(value) <= _WIDEST_INNER:
            yield from (((key, name), inner) for name, inner in value.items())


def _chunk(block: Records, chosen: dict[str, Keys], path: Path, corpus: CorpusSpec) -> Chunk:
    try:
        columns = _columns(block.values, chosen, corpus)
    except _NOT_TEXT:
        for at, record in enumerate(block.values):
            if problem := _problem_with(record, chosen, corpus):
                if corpus.bad_rows == "error":
                    remedy = "Make it a string of valid Unicode or null"
                    place = f"{path}, line {block.lines[at]}"
                    raise bad_row_error(f"{place}: {problem}", remedy) from None
                block.values[at] = None
        columns = _columns(block.values, chosen, corpus)
    malformed = None
    if corpus.bad_rows == "drop":
        malformed = np.array([record is None for record in block.values], bool)
    return Chunk(columns, block.lines, malformed, block.skipped)


def _problem_with(record: Any, chosen: dict[str, Keys], corpus: CorpusSpec) -> str:
    for key, keys in chosen.items():
        try:
            _columns([record], {key: keys}, corpus)
        except _NOT_TEXT:
            value = record[keys[0]]
            value = value[keys[1]] if keys[1:] and isinstance(value, dict) else value
            return f"{'.'.join(keys)!r} holds {reprlib.repr(value)}, which is not text"
    return ""


def _columns(
    records: list[Any], chosen: dict[str, Keys], corpus: CorpusSpec
) -> dict[str, pa.Array]:
    columns = {}
    for key, keys in chosen.items():
        values = records
        for name in keys:
            values = [None if value is None else value.get(name) for value in values]
        if corpus.messages and key == "target":
            values = list(map(as_json, values))
        elif takes_numbers(key):
            values = [str(value) if isinstance(value, Number) else value for value in values]
        columns[key] = pa.array(values, pa.large_string())
    return columns
