"""Read JSON: one object a line, or one array of objects."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.corpus.chunk import ROW_LINES, Chunk, bad_row_error, is_blank, long_line_error
from seqdm.corpus.files import BLOCK_BYTES, read_lines, utf8_blocks
from seqdm.corpus.json_values import json_cells, parse_json
from seqdm.corpus.keyed_rows import Records, record_chunks
from seqdm.errors import SeqdmError
from seqdm.options.spec import CorpusSpec

# Parse in small groups: larger ones trigger garbage collections and fall out of the CPU cache.
_OBJECTS_AT_ONCE = 150
_NOT_SPACE = re.compile(r"[^ \t\r\n]")


def read_json(path: Path, corpus: CorpusSpec) -> Iterator[Chunk]:
    read = _array if re.match(rb"\[\s*($|[{\[\]])", _start_of(path, corpus)) else _object_lines
    return record_chunks(partial(read, path, corpus), path, corpus)


def holds_objects(path: Path, corpus: CorpusSpec) -> bool:
    return bool(re.match(rb'(\[\s*)?\{\s*"', _start_of(path, corpus)))


def _start_of(path: Path, corpus: CorpusSpec) -> bytes:
    return next(filter(None, map(bytes.strip, utf8_blocks(path, _encoding(corpus), 4096))), b"")


def _encoding(corpus: CorpusSpec) -> str:
    return corpus.encoding_of(next(iter(corpus.langs)))


def _object_lines(path: Path, corpus: CorpusSpec) -> Iterator[Records]:
    line = 1
    for block in read_lines(path, _encoding(corpus), corpus.max_line_bytes):
        rows = np.flatnonzero(~is_blank(block))
        texts = json_cells(block.take(rows))
        yield Records([], rows[:0], skipped=len(block) - len(rows))
        for start in range(0, len(rows), _OBJECTS_AT_ONCE):
            some = slice(start, start + _OBJECTS_AT_ONCE)
            yield _parsed(texts[some], rows[some] + line, path, corpus)
        line += len(block)


def _parsed(texts: list[bytes], numbers: np.ndarray, path: Path, corpus: CorpusSpec) -> Records:
    values = []
    for text in texts:
        try:
            values.append(parse_json(text))
        except (ValueError, RecursionError) as error:
            if corpus.bad_rows == "error":
                raise bad_row_error(
                    f"{path}, line {numbers[len(values)]} is not valid JSON: {_problem(error)}",
                    "Write one whole object a line",
                ) from None
            values.append(None)
    return Records(values, numbers)


def _problem(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return str(getattr(error, "msg", error))


def _array(path: Path, corpus: CorpusSpec) -> Iterator[Records]:
    """An object's number stands for its line."""
    text, done = _Stream(path, corpus), 0
    values: list[Any] = []
    try:
        text.take_mark("[")
        mark = text.take_mark("]") if text.next_character() == "]" else ","
        group_start = text.position
        while mark == ",":
            value = text.take_value(f"{path}, object {done + len(values) + 1}")
            mark = text.take_mark(",]")
            values.append(value)
            is_large = text.position - group_start > BLOCK_BYTES
            if mark == "]" or len(values) == _OBJECTS_AT_ONCE or is_large:
                yield Records(values, np.arange(done + 1, done + len(values) + 1))
                values, done, group_start = [], done + len(values), text.position
        if text.next_character():
            raise ValueError("more text follows the array")
    except (ValueError, RecursionError) as error:
        raise SeqdmError(
            f"{path}, object {done + len(values) + 1} is not valid JSON: {_problem(error)}. Mend "
            "it, or fetch the file again if it is cut short."
        ) from None


class _Stream:
    """A file's text, of which only the part around the next value is in memory."""

    def __init__(self, path: Path, corpus: CorpusSpec) -> None:
        self._blocks = utf8_blocks(path, _encoding(corpus), BLOCK_BYTES)
        self._limit, self._decoder = corpus.max_line_bytes, json.JSONDecoder()
        self._text, self._at, self._dropped = "", 0, 0

    @property
    def position(self) -> int:
        return self._dropped + self._at

    def next_character(self) -> str:
        """Pass over white space. At the file's end, the result is empty."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def take_mark(self, allowed: str) -> str:
        if not (mark := self.next_character()) or mark not in allowed:
            raise ValueError(f"expected {' or '.join(map(repr, allowed))}")
        self._at += 1
        return mark

    def take_value(self, place: str) -> Any:
        self.next_character()
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                # The value may only be cut off by the end of the block.
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if cut_off and len(self._text) - self._at > ROW_LINES * self._limit:
                    raise long_line_error(place, self._limit) from None
                if not (cut_off and self._read_on()):
                    raise

    def _read_on(self) -> bool:
        if (block := next(self._blocks, None)) is None:
            return False
        self._dropped += self._at
        self._text, self._at = self._text[self._at :] + block.decode(), 0
        return True
