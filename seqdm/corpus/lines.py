"""Cut a text file into blocks of lines."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import long_line_error
from seqdm.corpus.decoding import utf8_blocks
from seqdm.errors import SeqdmError

BLOCK_BYTES = 4 << 20


def read_lines(
    path: Path, encoding: str, limit: int, *, keep_cr: bool = False
) -> Iterator[pa.Array]:
    """Yield a file's lines in bounded blocks. Only LF ends a line; a CR before it is dropped."""
    line, rest, only = 1, b"", b""
    for block in utf8_blocks(path, encoding, BLOCK_BYTES):
        data = rest + block
        end = data.rfind(b"\n") + 1
        data, rest = data[:end], data[end:]
        if data:
            lines = _split(data, path, line, limit, keep_cr)
            only = data if line == 1 and len(lines) == 1 else b""
            line += len(lines)
            yield lines
        if len(rest) > limit + 1:
            if line == 1 and b"\r" in rest:
                raise _carriage_return_error(path)
            raise long_line_error(f"{path}, line {line}", limit)
    if line == 1 and not rest:
        raise SeqdmError(f"{path} is empty. Point at a file that holds text.")
    if line == 1 and b"\r" in rest.rstrip(b"\r"):
        raise _carriage_return_error(path)
    if rest:
        yield _split(rest + b"\n", path, line, limit, keep_cr)
    elif not keep_cr and only.rstrip(b"\r\n").count(b"\r") > 1:
        raise _carriage_return_error(path)


def _split(data: bytes, path: Path, first_line: int, limit: int, keep_cr: bool) -> pa.Array:
    if not keep_cr and b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    offsets = np.concatenate([[0], ends - np.arange(len(ends))])
    over = np.flatnonzero(np.diff(offsets) > limit)
    if len(over):
        raise long_line_error(f"{path}, line {first_line + over[0]}", limit)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.replace(b"\n", b""))]
    return pa.Array.from_buffers(pa.large_string(), len(ends), buffers)


def _carriage_return_error(path: Path) -> SeqdmError:
    return SeqdmError(
        f"{path} has CR-only line ends (carriage returns), so it would be one giant line. "
        "Convert it to LF, as with: tr '\\r' '\\n'"
    )
