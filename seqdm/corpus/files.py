"""Read a file, compressed or not, as blocks of bytes, of UTF-8 text or of lines.

A file that holds something other than text is refused with a message that says what it is.
"""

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

import numpy as np
import pyarrow as pa
import xz

from seqdm.corpus.chunk import long_line_error
from seqdm.errors import SeqdmError

BLOCK_BYTES = 4 << 20
HEAD_BYTES = 8192  # how much of a file is looked at to tell that it is no plain text

# Python's own bz2 and lzma readers, and xopen with them, stop without a word at padding between
# two streams or at a damaged second one.
_OPENERS: dict[str, Callable[[Path], Any]] = {
    "gz": gzip.open,
    "bz2": partial(pa.input_stream, compression="bz2"),
    "xz": xz.open,
    "zst": partial(pa.input_stream, compression="zstd"),
}
COMPRESSION_SUFFIXES = tuple(f".{name}" for name in _OPENERS)
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def compression_of(path: Path) -> str:
    """Return the compression that a file's suffix names, such as "gz", or "" for none."""
    suffix = path.suffix.lower()
    return suffix.removeprefix(".") if suffix in COMPRESSION_SUFFIXES else ""


def uncompressed(path: Path) -> Path:
    """Return the path without the suffix of its compression."""
    return path.with_suffix("") if compression_of(path) else path


def byte_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Yield a file's decompressed bytes, `size` at a time."""
    compression = compression_of(path)
    try:
        with _OPENERS[compression](path) if compression else path.open("rb") as file:
            yield from iter(partial(file.read, size), b"")
    except (OSError, EOFError, zlib.error, lzma.LZMAError, xz.XZError) as error:
        remedy = "If it is damaged or cut short, fetch it again."
        if compression:
            remedy += f" If it is not compressed as {compression}, correct its suffix."
        raise SeqdmError(f"Cannot read {path}: {error}. {remedy}") from None


def utf8_blocks(path: Path, encoding: str, size: int, *, is_xml: bool = False) -> Iterator[bytes]:
    """Yield a file's text as UTF-8. A byte-order mark overrides `encoding`."""
    blocks = byte_blocks(path, size)
    first_block = next(blocks, b"")
    head = first_block[:HEAD_BYTES]
    refuse_binary(path, head)
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
    encoding = next(marked, encoding)
    refused_markup = _MARKUP_FORMATS if is_xml else _MARKUP_FORMATS + _XML_FORMATS
    _refuse(path, head.decode(encoding, "replace").encode(), refused_markup)
    if codecs.lookup(encoding).name == "utf-8" and _looks_like_utf16(first_block):
        raise SeqdmError(
            f"{path}, line 1 looks like UTF-16 without a byte-order mark. "
            "Set Corpus(encoding='utf-16-le') or 'utf-16-be'."
        )

    line = 1
    try:
        for text in codecs.iterdecode(chain([first_block], blocks), encoding):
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


def _looks_like_utf16(data: bytes) -> bool:
    """Return True if every second byte at the start is NUL, which is valid UTF-8 too."""
    return bool(re.match(rb"([^\0]\0){8}|(\0[^\0]){8}", data)) and b"\n" in data


def read_lines(
    path: Path, encoding: str, limit: int, *, keep_cr: bool = False, is_table: bool = False
) -> Iterator[pa.Array]:
    """Yield a file's lines in bounded blocks, and refuse a line of more than `limit` bytes.

    Only LF ends a line. A CR before it is dropped, unless `keep_cr` is set. In a table that
    starts without any LF, as spreadsheets on a Mac may save it, CR ends a line too.
    """
    line = 1
    unfinished = b""  # what follows the last LF so far
    sole_line = b""  # the first line, for as long as no other has been read
    blocks = utf8_blocks(path, encoding, BLOCK_BYTES)
    for block in _with_lf_line_ends(blocks) if is_table else blocks:
        data = unfinished + block
        end = data.rfind(b"\n") + 1
        data, unfinished = data[:end], data[end:]
        if data:
            lines = _split_lines(data, path, line, limit, keep_cr)
            sole_line = data if line == 1 and len(lines) == 1 else b""
            line += len(lines)
            yield lines
        if len(unfinished) > limit + 1:
            if line == 1 and b"\r" in unfinished:
                raise _carriage_return_error(path)
            raise long_line_error(f"{path}, line {line}", limit)

    if line == 1 and not unfinished:
        raise SeqdmError(f"{path} is empty. Point at a file that holds text.")
    if line == 1 and b"\r" in unfinished.rstrip(b"\r"):
        raise _carriage_return_error(path)
    if unfinished:
        yield _split_lines(unfinished + b"\n", path, line, limit, keep_cr)
    elif not keep_cr and sole_line.rstrip(b"\r\n").count(b"\r") > 1:
        raise _carriage_return_error(path)


def _with_lf_line_ends(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    has_cr_ends = b"\n" not in first and b"\r" in first[:-1]
    for block in chain([first], blocks):
        yield block.replace(b"\r", b"\n") if has_cr_ends else block


def _split_lines(data: bytes, path: Path, first_line: int, limit: int, keep_cr: bool) -> pa.Array:
    """Return the lines of `data`, which ends with LF, without making a Python object of each."""
    if not keep_cr and b"\r" in data:
        data = data.replace(b"\r\n", b"\n")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    offsets = np.concatenate([[0], ends - np.arange(len(ends))])
    too_long = np.flatnonzero(np.diff(offsets) > limit)
    if len(too_long):
        raise long_line_error(f"{path}, line {first_line + too_long[0]}", limit)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.replace(b"\n", b""))]
    return pa.Array.from_buffers(pa.large_string(), len(ends), buffers)


def _carriage_return_error(path: Path) -> SeqdmError:
    return SeqdmError(
        f"{path} has CR-only line ends (carriage returns), so it would be one giant line. "
        "Convert it to LF, as with: tr '\\r' '\\n'"
    )


# The files that users take for parallel text: how each starts, what it is, and the remedy. These
# tables only choose a message, and never how a file is read.
_Formats = list[tuple[bytes, str, str]]
_UNPACK = "Unpack it, and point at the files inside."
_TO_CSV = "Save its sheet as CSV in UTF-8."
_TO_TEXT = "Export it as text."
_TO_TMX = "Convert it to TMX or CSV, as Translate Toolkit does."
_EXTRACT = "Extract its text into two files with one segment a line."
_ZIP = rb"(?s)PK\x03\x04"
_PROLOGUE = rb"\s*(<\?xml\s[^>]*>\s*)?(<!DOCTYPE[^>]*>\s*)?"
_BINARY_FORMATS: _Formats = [
    (rb"\x1f\x8b", "a gzip file", "Unpack it, or end its name with .gz."),
    (rb"BZh[1-9]1AY&SY", "a bzip2 file", "Unpack it, or end its name with .bz2."),
    (rb"\xfd7zXZ\0", "an xz file", "Unpack it, or end its name with .xz."),
    (rb"\(\xb5/\xfd|P\*M\x18", "a zstd file", "Unpack it, or end its name with .zst."),
    (_ZIP + rb".*\0xl/", "a spreadsheet (xlsx)", _TO_CSV),
    (_ZIP + rb".*opendocument\.spreadsheet", "a spreadsheet (ods)", _TO_CSV),
    (_ZIP + rb".*\0word/", "a document (docx)", _TO_TEXT),
    (_ZIP + rb".*opendocument\.text", "a document (odt)", _TO_TEXT),
    (_ZIP, "a zip archive", _UNPACK),
    (rb"(?s).{257}ustar(  )?\0", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a rar archive", _UNPACK),
    (rb"\xd0\xcf\x11\xe0", "a spreadsheet (xls)", _TO_CSV),
    (rb"%PDF-\d\.\d\s+(%|\d+ 0 obj)", "a document (pdf)", _TO_TEXT),
    (rb"PAR1\x15", "a Parquet file", "Name it .parquet."),
    (
        rb"version https://git-lfs\.github\.com/spec/v1\s+oid ",
        "a Git LFS pointer",
        "Fetch the real file with `git lfs pull`.",
    ),
]
_MARKUP_FORMATS: _Formats = [
    (
        rb"(#.*\n|\s)*+(msgctxt .*\n)?msgid \".*\n(\".*\n)*msg(str|id_plural)",
        "a gettext .po file",
        _TO_TMX,
    ),
    (_PROLOGUE + rb"<xliff[\s>]", "an XLIFF file", _TO_TMX),
    (_PROLOGUE + rb"<(src|ref|tst)set[\s>]", "an SGML test set", _EXTRACT),
]
_XML_FORMATS: _Formats = [
    (_PROLOGUE + rb"<tmx[\s>]", "a TMX file", "Name it .tmx, and give it as the split."),
    (rb"\s*(<\?xml\s[^>]*>\s*<|<!DOCTYPE\s|<(mteval|dataset)[\s>])", "an XML file", _EXTRACT),
]


def refuse_binary(path: Path, head: bytes) -> None:
    """Refuse a known binary format or a Git LFS pointer, given the file's first bytes."""
    _refuse(path, head, _BINARY_FORMATS)


def refuse_stream(path: Path) -> None:
    """Refuse a pipe or a device, without opening it."""
    if path.is_fifo() or path.is_char_device():
        remedy = "The text is read twice, so save it to a file."
        raise _wrong_format_error(path, "a pipe or device", remedy)


def _refuse(path: Path, head: bytes, formats: _Formats) -> None:
    for pattern, description, remedy in formats:
        if re.match(pattern, head):
            raise _wrong_format_error(path, description, remedy)


def _wrong_format_error(path: Path, description: str, remedy: str) -> SeqdmError:
    return SeqdmError(f"{path} is {description}, which cannot be read here. {remedy}")
