"""Turn a file, compressed or not and in any encoding, into blocks of lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqdm.corpus.request import long_line_error
from seqdm.errors import SeqdmError

BLOCK_BYTES = 4 << 20
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def read_lines(
    path: Path, encoding: str, limit: int, *, keep_cr: bool = False
) -> Iterator[pa.Array]:
    """Yield a file's lines in bounded blocks. Only LF ends a line; a CR before it is dropped."""
    line, rest, only = 1, b"", b""
    for block in _utf8_blocks(path, encoding):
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
    lines = pa.Array.from_buffers(pa.large_string(), len(ends), buffers)
    try:
        lines.validate(full=True)
    except pa.ArrowInvalid:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise _encoding_error(path, "utf-8", first_line, error) from None
        raise
    return lines


def _utf8_blocks(path: Path, encoding: str) -> Iterator[bytes]:
    blocks = _blocks(path)
    first = next(blocks, b"")
    for mark, name in _MARKS:
        if first.startswith(mark):
            first, encoding = first[len(mark) :], name
            break
    if codecs.lookup(encoding).name == "utf-8":
        if re.match(rb"([^\0]\0){8}|(\0[^\0]){8}", first) and b"\n" in first:
            raise SeqdmError(
                f"{path}, line 1 looks like UTF-16 without a byte-order mark. "
                "Set Corpus(encoding='utf-16-le') or 'utf-16-be'."
            )
        yield from chain([first], blocks)
        return
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in chain([first], blocks):
            text = decoder.decode(block)
            line += text.count("\n")
            yield text.encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        raise _encoding_error(path, encoding, line, error) from None
    except UnicodeError as error:
        raise SeqdmError(f"{path}: {error}. Check Corpus(encoding={encoding!r}).") from None


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with _open(path) as file:
            while block := file.read(BLOCK_BYTES):
                yield block
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise SeqdmError(
            f"Cannot read {path}: {error}. If it is damaged or cut short, fetch it again."
        ) from None


def _open(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", magic):
        return bz2.open(path)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(path)
    if magic.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")):
        return pa.input_stream(path, compression="zstd")
    return path.open("rb")


def _encoding_error(path: Path, encoding: str, line: int, error: UnicodeDecodeError) -> SeqdmError:
    line += error.object[: error.start].decode(encoding, "replace").count("\n")
    return SeqdmError(
        f"{path}, line {line}: byte 0x{error.object[error.start]:02x} is not valid {encoding}. "
        "Name the file's encoding, as in Corpus(encoding='cp1252'), "
        "or Corpus(encoding={'de': 'cp1252'}) for one language."
    )


def _carriage_return_error(path: Path) -> SeqdmError:
    return SeqdmError(
        f"{path} has CR-only line ends (carriage returns), so it would be one giant line. "
        "Convert it to LF, as with: tr '\\r' '\\n'"
    )
