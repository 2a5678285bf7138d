"""Turn records, as JSON and TMX give them, into chunks."""

from collections.abc import Iterable, Iterator
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import choose_columns, takes_numbers
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

Keys = tuple[str, ...]
_KEYS_FROM = 1000


class Records(NamedTuple):
    values: list[Any]
    lines: np.ndarray
    skipped: int = 0


def record_chunks(blocks: Iterable[Records], path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    chosen: dict[str, Keys] = {}
    skipped = 0
    for block in blocks:
        skipped += block.skipped
        for record, line in zip(block.values, block.lines.tolist(), strict=True):
            if not isinstance(record, dict):
                raise SeqdmError(f"{path}, line {line} is no JSON object. Write one for each pair.")
        if block.values:
            chosen = chosen or _choose(block.values[:_KEYS_FROM], path, corpus)
            columns = {
                key: _column(block, keys, path, takes_numbers(key)) for key, keys in chosen.items()
            }
            yield Chunk(columns, block.lines, None, skipped)
            skipped = 0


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
    texts = []
    for value in block.values:
        try:
            for name in keys:
                value = None if value is None else value.get(name)
            if numbers and isinstance(value, Number):
                value = str(value)
            texts.append(b"" if value is None else value.encode())
        except (AttributeError, UnicodeEncodeError):
            raise SeqdmError(
                f"{path}, line {block.lines[len(texts)]}: {'.'.join(keys)!r} holds {value!r:.60}, "
                "which is not text. Make it a string of valid Unicode, or null."
            ) from None
    return pa.array(texts, pa.large_string())
