"""Read a translation memory. Its languages are its columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

import numpy as np

from seqdm.corpus import lines
from seqdm.corpus.chunk import Chunk, long_line_error
from seqdm.corpus.decoding import utf8_blocks
from seqdm.corpus.keyed_rows import Records, record_chunks
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

# These hold the formatting of the original document, and no text.
_CODES = {"bpt", "ept", "it", "ph", "ut"}


def read_tmx(path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    return record_chunks(_Units(path, corpus).blocks(), path, corpus)


class _Units:
    def __init__(self, path: Path, corpus: SplitCorpus) -> None:
        self._path, self._corpus = path, corpus
        self._units: list[dict[str, str]] = []
        self._lines: list[int] = []
        self._unit: dict[str, str] = {}
        self._lang, self._line, self._codes = "", 1, 0
        self._pieces: list[str] | None = None
        # Without a handler for external entities, expat fetches nothing, not even the DTD.
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def blocks(self) -> Iterator[Records]:
        path, limit, waiting = self._path, self._corpus.max_line_bytes, 0
        encoding = self._corpus.sole_encoding(path)
        try:
            for block in utf8_blocks(path, encoding, lines.BLOCK_BYTES, markup=True):
                self._parser.Parse(block, False)
                waiting = 0 if self._units else waiting + len(block)
                if waiting > 8 * limit:
                    raise long_line_error(f"The unit at {path}, line {self._line}", limit)
                yield self._take()
            self._parser.Parse(b"", True)
            yield self._take()
        except expat.ExpatError as error:
            raise SeqdmError(
                f"{path}, line {error.lineno} is not valid XML: {expat.ErrorString(error.code)}. "
                "Mend it, or fetch the file again if it is cut short."
            ) from None

    def _take(self) -> Records:
        records = Records(self._units, np.array(self._lines, np.int64))
        self._units, self._lines = [], []
        return records

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "tu":
            self._unit, self._line = {}, self._parser.CurrentLineNumber
        elif tag == "tuv":
            self._lang = attributes.get("xml:lang", attributes.get("lang", "")).lower()
        elif tag == "seg":
            self._pieces = []
        self._codes += tag in _CODES

    def _text(self, text: str) -> None:
        if self._pieces is not None and not self._codes:
            self._pieces.append(text)

    def _end(self, tag: str) -> None:
        self._codes -= tag in _CODES
        if tag == "seg":
            if self._lang in self._unit:
                raise SeqdmError(
                    f"The unit at {self._path}, line {self._line} has two texts in "
                    f"{self._lang!r}. Keep one, or give each its own unit."
                )
            self._unit[self._lang], self._pieces = "".join(self._pieces or []), None
        elif tag == "tu":
            self._units.append(self._unit)
            self._lines.append(self._line)

    def _refuse_entity(self, name: str, *_: Any) -> NoReturn:
        raise SeqdmError(
            f"{self._path}, line {self._parser.CurrentLineNumber} has the entity {name!r}, and "
            "none is expanded. Write its text in its place."
        )
