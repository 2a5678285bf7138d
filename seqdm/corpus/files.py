"""Read a file, compressed or not, as UTF-8 text or as blocks of lines."""

import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import filetype
import numpy as np
import pyarrow as pa
import xz

from seqdm.corpus.chunk import long_line_error
from seqdm.corpus.foreign import refuse_binary, refuse_markup
from seqdm.errors import SeqdmError

# Python's own bz2 and lzma readers, and xopen with them, stop without a word at padding between
# two streams or at a damaged second one.
_OPENERS: dict[str, Callable[[Path], Any]] = {
    "gz": gzip.open,
    "bz2": partial(pa.input_stream, compression="bz2"),
    "xz": xz.open,
    "zst": partial(pa.input_stream, compression="zstd"),
}
COMPRESSIONS = tuple(f".{name}" for name in _OPENERS)
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def utf8_blocks(path: Path, encoding: str, size: int, *, markup: bool = False) -> Iterator[bytes]:
    """The file's text. A byte-order mark overrides `encoding`."""
    blocks = byte_blocks(path, size)
    first, line = next(blocks, b""), 1
    refuse_binary(path, first[:8192])
    encoding = next((name for mark, name in _MARKS.items() if first.startswith(mark)), encoding)
    refuse_markup(path, first[:8192].decode(encoding, "replace").encode(), allow_xml=markup)
    wide = re.match(rb"([^\0]\0){8}|(\0[^\0]){8}", first) and b"\n" in first
    if wide and codecs.lookup(encoding).name == "utf-8":
        raise SeqdmError(
            f"{path}, line 1 looks like UTF-16 without a byte-order mark. "
            "Set Corpus(encoding='utf-16-le') or 'utf-16-be'."
        )
    try:
        for text in codecs.iterdecode(chain([first], blocks), encoding):
            block = text.encode()
            line += block.count(b"\n")
            yield block
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise SeqdmError(
            f"{path}, line {line}: byte 0x{error.object[error.start]:02x} is not valid "
            f"{encoding}. Name the file's encoding, as in Corpus(encoding='cp1252'), "
            "or Corpus(encoding={'de': 'cp1252'}) for one language."
        ) from None
    except UnicodeError as error:
        raise SeqdmError(f"{path}: {error}. Check Corpus(encoding={encoding!r}).") from None


def byte_blocks(path: Path, size: int) -> Iterator[bytes]:
    """The file's bytes, decompressed by what it holds and not by its name."""
    try:
        with _OPENERS.get(compression_of(path), partial(Path.open, mode="rb"))(path) as file:
            yield from iter(partial(file.read, size), b"")
    except (OSError, EOFError, zlib.error, lzma.LZMAError, xz.XZError) as error:
        raise SeqdmError(
            f"Cannot read {path}: {error}. If it is damaged or cut short, fetch it again."
        ) from None


def compression_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(8192)
    # filetype would take any text that starts with "BZh" for bzip2.
    is_text = head.startswith(b"BZh") and not head[3:4].isdigit()
    return "" if is_text else filetype.guess_extension(head) or ""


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
