"""Read JSON Lines, or a JSON document that is one array. Each object is a row.

A key is a column, and so is each key of an object one level down, as in `translation.de`. The user
may name any other path.
"""

import json
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk, bad_row_error, is_blank
from seqdm.corpus.columns import (
    MAX_COLUMNS,
    choose_columns,
    takes_numbers,
    takes_objects,
    unlisted_columns,
)
from seqdm.corpus.conversations import as_cell, further_names, is_read_as_json
from seqdm.corpus.files import BLOCK_BYTES, read_lines, utf8_blocks
from seqdm.corpus.json_values import (
    KeyPath,
    as_texts,
    json_cells,
    json_problem,
    parse_json,
    path_to,
    values_at,
)
from seqdm.errors import SeqdmError
from seqdm.options.spec import ANY_LAYOUT, CorpusSpec

# Larger groups of objects trigger garbage collections and fall out of the CPU cache.
_GROUP_SIZE = 150
_OBJECTS_SCANNED_FOR_KEYS = 1000
_MAX_INNER_KEYS = 1000  # a wider object inside a row holds data, and no columns
_NOT_TEXT_ERRORS = (AttributeError, UnicodeEncodeError, pa.ArrowTypeError, pa.ArrowInvalid)


class _Group(NamedTuple):
    """Consecutive records of a file."""

    records: list[Any]  # None for a bad row that is to be dropped
    lines: np.ndarray
    skipped: int = 0  # blank lines


def read_json(path: Path, spec: CorpusSpec) -> Iterator[Chunk]:
    """Yield the rows of either layout. The suffix does not tell, as JSON Lines is often .json."""
    if re.match(rb"\[\s*($|[{\[\]])|\{[ \r]*\n", _first_text(path, spec)):
        read_groups = partial(_groups_of_array, _load_array(path, spec))
    else:
        read_groups = partial(_groups_of_lines, path, spec)
    yield from _chunks(read_groups, path, spec)


def holds_objects(path: Path, spec: CorpusSpec) -> bool:
    """Return True if the file starts with a JSON object, by itself or in an array."""
    return bool(re.match(rb'(\[\s*)?\{\s*"', _first_text(path, spec)))


def holds_json(path: Path, spec: CorpusSpec) -> bool:
    """Return True if the file starts with an object, a string or an array of either."""
    return bool(re.match(rb'(\[\s*)?(\{\s*)?"', _first_text(path, spec)))


def _first_text(path: Path, spec: CorpusSpec) -> bytes:
    """Return the start of the file, without leading white space."""
    blocks = utf8_blocks(path, _encoding(spec), 4096)
    return next(filter(None, map(bytes.strip, blocks)), b"")


def _encoding(spec: CorpusSpec) -> str:
    first_side = next(iter(spec.langs))
    return spec.encoding_of(first_side)


def _load_array(path: Path, spec: CorpusSpec) -> list[Any]:
    """Parse the whole file. `json` takes half a surrogate pair, so that spoils only its own row."""
    text = b"".join(utf8_blocks(path, _encoding(spec), BLOCK_BYTES)).decode()
    try:
        records = json.loads(text)
        return records if isinstance(records, list) else [records]  # one indented object
    except (ValueError, RecursionError) as error:
        problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise SeqdmError(
            f"{path} is not valid JSON: {problem}. Mend it, or fetch the file again if it is "
            "cut short."
        ) from None


def _groups_of_array(records: list[Any]) -> Iterator[_Group]:
    """Yield the array in groups. An object's number stands for its line."""
    for start in range(0, len(records), _GROUP_SIZE):
        group = records[start : start + _GROUP_SIZE]
        yield _Group(group, np.arange(len(group)) + start + 1)


def _groups_of_lines(path: Path, spec: CorpusSpec) -> Iterator[_Group]:
    first_line = 1
    for block in read_lines(path, _encoding(spec), spec.max_line_bytes):
        rows = np.flatnonzero(~is_blank(block))
        texts = json_cells(block.take(rows))
        yield _Group([], rows[:0], skipped=len(block) - len(rows))
        for start in range(0, len(rows), _GROUP_SIZE):
            group = slice(start, start + _GROUP_SIZE)
            yield _parse_lines(texts[group], rows[group] + first_line, path, spec)
        first_line += len(block)


def _parse_lines(texts: list[bytes], lines: np.ndarray, path: Path, spec: CorpusSpec) -> _Group:
    records = []
    for text in texts:
        try:
            records.append(parse_json(text))
        except ValueError as error:
            if spec.bad_rows == "error":
                raise bad_row_error(
                    f"{path}, line {lines[len(records)]} is not valid JSON: {json_problem(error)}",
                    "Write one whole object a line",
                ) from None
            records.append(None)
    return _Group(records, lines)


def _chunks(
    read_groups: Callable[[], Iterable[_Group]], path: Path, spec: CorpusSpec
) -> Iterator[Chunk]:
    # The first objects are read twice, since holding them for their keys could fill the memory.
    def objects() -> Iterator[dict[str, Any]]:
        groups = (_only_objects(group, path, spec) for group in read_groups())
        return (record for group in groups for record in group.records if record is not None)

    first_values = _first_values(islice(objects(), _OBJECTS_SCANNED_FOR_KEYS))
    if not first_values:
        return
    if spec.messages:  # these are read whole, and may first come in any later row
        spelled = {key_path[0].casefold(): key_path[0] for key_path in first_values}
        for name in further_names(spec):
            if "." not in name:
                first_values.setdefault((spelled.get(name, name),), "")
    for name in unlisted_columns(list(map(".".join, first_values)), spec):
        if key_path := next(filter(None, (path_to(name, record) for record in objects())), None):
            first_values[key_path] = ""
    key_paths = list(first_values)
    names = [".".join(key_path) for key_path in key_paths]
    positions = choose_columns(names, spec, str(path), list(first_values.values()))
    chosen = {key: key_paths[position] for key, position in positions.items()}

    pending, pending_bytes = [], 0
    for group in read_groups():
        chunk = _chunk(_only_objects(group, path, spec), chosen, path, spec)
        pending.append(chunk)
        pending_bytes += chunk.nbytes
        # Whoever looks for a table's layout reads only its first chunk.
        has_shown_layout = (
            spec.messages == ANY_LAYOUT and len(pending) * _GROUP_SIZE > _OBJECTS_SCANNED_FOR_KEYS
        )
        if has_shown_layout or pending_bytes >= 2 * BLOCK_BYTES:
            yield Chunk.concatenate(pending)
            pending, pending_bytes = [], 0
    if pending:
        yield Chunk.concatenate(pending)


def _only_objects(group: _Group, path: Path, spec: CorpusSpec) -> _Group:
    """Refuse each record that is no object, or mark it as a bad row."""
    for row, record in enumerate(group.records):
        if not isinstance(record, dict):
            if spec.bad_rows == "error":
                problem = f"{path}, line {group.lines[row]} is no JSON object"
                raise bad_row_error(problem, "Write one for each pair")
            group.records[row] = None
    return group


def _first_values(objects: Iterable[dict[str, Any]]) -> dict[KeyPath, str]:
    """Return the start of each column's first value, in the order in which the columns occur."""
    values: dict[KeyPath, str] = {}
    for record in objects:
        for key_path, value in _cells(record):
            # Inner keys may differ in every object, and must not crowd the outer ones out.
            if key_path not in values and len(values) < MAX_COLUMNS // len(key_path):
                values[key_path] = str(value)[:100] if isinstance(value, str | Number) else ""
    return values


def _cells(record: dict[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield (key,), value
        elif len(value) <= _MAX_INNER_KEYS:
            for inner_key, inner_value in value.items():
                yield (key, inner_key), inner_value


def _chunk(group: _Group, chosen: dict[str, KeyPath], path: Path, spec: CorpusSpec) -> Chunk:
    """Convert a group at once, and look at single records only if that fails."""
    try:
        columns = _columns(group.records, chosen, spec)
    except _NOT_TEXT_ERRORS:
        for row, record in enumerate(group.records):
            if problem := _problem_with(record, chosen, spec):
                if spec.bad_rows == "error":
                    raise bad_row_error(
                        f"{path}, line {group.lines[row]}: {problem}",
                        "Make it a string of valid Unicode or null, name the path to a text in "
                        "it as in 'refs.refA.ref'",
                    ) from None
                group.records[row] = None
        columns = _columns(group.records, chosen, spec)
    malformed = None
    if spec.bad_rows == "drop":
        malformed = np.array([record is None for record in group.records], bool)
    return Chunk(columns, group.lines, malformed, group.skipped)


def _problem_with(record: Any, chosen: dict[str, KeyPath], spec: CorpusSpec) -> str:
    """Describe the record's first chosen value that is not text, or return "" if all are."""
    for key, key_path in chosen.items():
        try:
            _columns([record], {key: key_path}, spec)
        except _NOT_TEXT_ERRORS:
            value = record
            for name in key_path:
                value = value[name] if isinstance(value, dict) else value
            return f"{'.'.join(key_path)!r} holds {reprlib.repr(value)}, which is not text"
    return ""


def _columns(
    records: list[Any], chosen: dict[str, KeyPath], spec: CorpusSpec
) -> dict[str, pa.Array]:
    columns = {}
    for key, key_path in chosen.items():
        values = values_at(key_path, records)
        if is_read_as_json(key, spec):
            values = [None if value is None else as_cell(key, value) for value in values]
        elif takes_numbers(key):
            values = as_texts(values, takes_objects(key))
        columns[key] = pa.array(values, pa.large_string())
    return columns
