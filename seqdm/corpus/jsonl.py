"""Read one JSON object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.columns import choose_columns
from seqdm.corpus.lines import read_lines
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

Keys = tuple[str, ...]


def read_jsonl(path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    encoding = corpus.encoding_of(next(iter(corpus.langs)))
    line, skipped = 1, 0
    chosen: dict[str, Keys] = {}
    for block in read_lines(path, encoding, corpus.max_line_bytes):
        rows = np.flatnonzero(~is_blank(block))
        texts, numbers = block.take(rows), rows + line
        line += len(block)
        skipped += len(block) - len(rows)
        if not len(rows):
            continue
        if not chosen:
            chosen = _choose(texts[:1000], numbers, path, corpus)
        yield Chunk(_columns(texts, numbers, chosen, path), numbers, None, skipped)
        skipped = 0


def _choose(
    texts: pa.Array, numbers: np.ndarray, path: Path, corpus: SplitCorpus
) -> dict[str, Keys]:
    seen: dict[Keys, None] = {}
    for text, number in zip(texts.to_pylist(), numbers, strict=False):
        for key, value in _object(text, path, number).items():
            inner = [(key, name) for name in value] if isinstance(value, dict) else [(key,)]
            seen.update(dict.fromkeys(inner))
    paths = list(seen)
    positions = choose_columns([".".join(keys) for keys in paths], corpus, str(path))
    return {key: paths[at] for key, at in positions.items()}


def _columns(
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
