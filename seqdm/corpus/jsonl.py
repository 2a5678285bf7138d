"""Read one JSON object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from seqdm.corpus.columns import choose_columns
from seqdm.corpus.lines import read_lines
from seqdm.corpus.request import Chunk, Request, is_blank
from seqdm.errors import SeqdmError

Keys = tuple[str, ...]


def read_jsonl(path: Path, request: Request) -> Iterator[Chunk]:
    encoding = request.encoding(next(iter(request.langs)))
    line, skipped = 1, 0
    chosen: dict[str, Keys] = {}
    for block in read_lines(path, encoding, request.corpus.max_line_bytes):
        rows = np.flatnonzero(~is_blank(block))
        texts, numbers = block.take(rows), rows + line
        line += len(block)
        skipped += len(block) - len(rows)
        if not len(rows):
            continue
        if not chosen:
            chosen = _choose(texts[:1000], numbers, path, request)
        columns = _parse_block(texts, chosen) or _parse_lines(texts, numbers, chosen, path)
        yield Chunk(columns, numbers, None, skipped)
        skipped = 0


def _choose(texts: pa.Array, numbers: np.ndarray, path: Path, request: Request) -> dict[str, Keys]:
    seen: dict[Keys, None] = {}
    for text, number in zip(texts.to_pylist(), numbers, strict=False):
        for key, value in _object(text, path, number).items():
            inner = [(key, name) for name in value] if isinstance(value, dict) else [(key,)]
            seen.update(dict.fromkeys(inner))
    paths = list(seen)
    positions = choose_columns([".".join(keys) for keys in paths], request, str(path))
    return {key: paths[at] for key, at in positions.items()}


def _parse_block(texts: pa.Array, chosen: dict[str, Keys]) -> dict[str, pa.Array] | None:
    """Parse with Arrow. None if it objects, since it cannot say on which line."""
    fields: dict[str, Any] = {}
    for outer, *inner in chosen.values():
        if inner:
            fields[outer] = pa.struct([*fields.get(outer, []), pa.field(inner[0], pa.string())])
        else:
            fields[outer] = pa.string()
    whole = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    data = pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer()
    if not pc.all(pc.starts_with(texts, "{")).as_py():
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=data.size + 1),
            pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore"),
        ).flatten()
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if len(table) != len(texts):
        return None
    return {key: table[".".join(keys)].combine_chunks() for key, keys in chosen.items()}


def _parse_lines(
    texts: pa.Array, numbers: np.ndarray, chosen: dict[str, Keys], path: Path
) -> dict[str, pa.Array]:
    columns: dict[str, list[bytes]] = {key: [] for key in chosen}
    for text, number in zip(texts.to_pylist(), numbers, strict=True):
        record = _object(text, path, number)
        for key, keys in chosen.items():
            value: Any = record
            try:
                for name in keys:
                    value = None if value is None else value.get(name)
                columns[key].append(b"" if value is None else value.encode())
            except (AttributeError, UnicodeEncodeError):
                raise SeqdmError(
                    f"{path}, line {number}: {'.'.join(keys)!r} holds {value!r:.60}, which is not "
                    "text. Make it a string of valid Unicode, or null."
                ) from None
    return {key: pa.array(values, pa.large_string()) for key, values in columns.items()}


def _object(text: str, path: Path, line: int) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", error)
        raise SeqdmError(
            f"{path}, line {line} is not valid JSON: {problem}. Write one whole object a line."
        ) from None
    if not isinstance(record, dict):
        raise SeqdmError(f"{path}, line {line} is no JSON object. Write one object a line.")
    return record
