"""Turn a file, compressed or not and in any encoding, into UTF-8."""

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
import pyarrow as pa
import xz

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
