"""Read JSON: one object a line, or one array of objects."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson
import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from seqdm.corpus import lines
from seqdm.corpus.chunk import Chunk, is_blank, long_line_error
from seqdm.corpus.decoding import utf8_blocks
from seqdm.corpus.keyed_rows import Records, record_chunks
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

# ijson would turn the first half of a surrogate pair, alone, into a question mark.
_HALF_PAIR = re.compile(
    rb"(?<!\\)(\\\\)*\\ud[89ab]..(?=[^\\]|\\[^u]|\\u[^d]|\\ud[^c-f])", re.IGNORECASE
)
# So few objects are gone again before the garbage collector or the processor's cache loses by them.
_LINES_AT_ONCE = 150


def read_json(path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    encoding = corpus.encoding_of(next(iter(corpus.langs)))
    start = next(filter(None, map(bytes.strip, utf8_blocks(path, encoding, 4096))), b"")
    read = _array if re.match(rb"\[\s*($|[{\]])", start) else _object_lines
    return record_chunks(read(path, encoding, corpus.max_line_bytes), path, corpus)


def _object_lines(path: Path, encoding: str, limit: int) -> Iterator[Records]:
    line = 1
    for block in lines.read_lines(path, encoding, limit):
        rows = np.flatnonzero(~is_blank(block))
        texts = block.take(rows).cast(pa.large_binary()).to_pylist()
        yield Records([], rows[:0], skipped=len(block) - len(rows))
        for start in range(0, len(rows), _LINES_AT_ONCE):
            some = slice(start, start + _LINES_AT_ONCE)
            yield _parsed(texts[some], rows[some] + line, path)
        line += len(block)


def _parsed(texts: list[bytes], numbers: np.ndarray, path: Path) -> Records:
    values: list[Any] = []
    try:
        values.extend(map(_parse, texts))
    except (ValueError, RecursionError) as error:
        raise SeqdmError(
            f"{path}, line {numbers[len(values)]} is not valid JSON: "
            f"{getattr(error, 'msg', error)}. Write one whole object a line, or one array."
        ) from None
    return Records(values, numbers)


def _parse(line: bytes) -> Any:
    try:
        return from_json(line, cache_strings="keys")  # several times as quick as `json`
    except ValueError:
        # `json` also takes half a surrogate pair, which does no harm in a column that is not read.
        return json.loads(line.decode())


def _array(path: Path, encoding: str, limit: int) -> Iterator[Records]:
    """An object's number stands for its line."""
    values = ijson.sendable_list()
    parser, done, waiting, tail = ijson.items_coro(values, "item"), 0, 0, b""
    try:
        for block in utf8_blocks(path, encoding, lines.BLOCK_BYTES):
            text = tail + block
            escapes = b"\\ud" in text or b"\\uD" in text
            if escapes and (half := _HALF_PAIR.search(text, max(0, len(tail) - 12))):
                parser.send(text[len(tail) : half.start()] or b" ")
                raise ValueError("half of a surrogate pair")
            parser.send(block)
            waiting, tail = 0 if values else waiting + len(block), text[-32:]
            if waiting > 8 * limit:
                raise long_line_error(f"{path}, object {done + 1}", limit)
            yield Records(list(values), np.arange(done + 1, done + len(values) + 1))
            done += len(values)
            values.clear()
        parser.close()
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
        raise SeqdmError(
            f"{path}, object {done + len(values) + 1} is not valid JSON: {problem}. Mend it, or "
            "fetch the file again if it is cut short."
        ) from None
