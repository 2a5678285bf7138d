"""Read a translation memory. Each unit is a row, whose languages are its columns."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

import numpy as np

from seqdm.corpus.chunk import ROW_LINES, Chunk, bad_row_error, long_line_error
from seqdm.corpus.columns import MOST_COLUMNS, choose_columns, chosen_columns, find_column
from seqdm.corpus.files import BLOCK_BYTES, byte_blocks, utf8_blocks
from seqdm.corpus.formats.segments import Segment
from seqdm.errors import SeqdmError
from seqdm.options.corpus import SIDES
from seqdm.options.spec import CorpusSpec

_DECLARED = re.compile(rb"""<\?xml\s[^>]*encoding\s*=\s*["'](?!utf|ucs|unicode)([\w.-]+)""", re.I)
_BEFORE_UNIT = re.compile(rb"(?=<tu[\s>])")


class _BadUnitError(Exception):
    """The text cannot be parsed from here on. The arguments are the problem and its remedy."""


def read_tmx(path: Path, corpus: CorpusSpec) -> Iterator[Chunk]:
    if corpus.documents:
        raise SeqdmError(
            f"{path} is a translation memory, which names no documents. Remove `documents`, or "
            "convert it to a table with a column of ids."
        )
    table, waiting, limit = _Table(path, corpus), 0, corpus.max_line_bytes
    parser, rest = _Parser(table), b""
    for block in utf8_blocks(path, _encoding(path, corpus), BLOCK_BYTES, is_xml=True):
        # The last few bytes wait, since they may be the start of a unit's tag.
        data = rest + block
        end = data.rfind(b"<", -4)
        data, rest = (data[:end], data[end:]) if end >= 0 else (data, b"")
        parser.feed(data)
        chunk = table.take()
        waiting = 0 if len(chunk) else waiting + len(block)
        if waiting > ROW_LINES * limit:
            raise long_line_error(f"The unit at {path}, line {parser.unit_line}", limit)
        yield chunk
    parser.finish(rest)
    table.check_languages()
    yield table.take()


def _encoding(path: Path, corpus: CorpusSpec) -> str:
    """The encoding that the file declares counts, unless the corpus names one."""
    given, start = corpus.sole_encoding(path), next(byte_blocks(path, BLOCK_BYTES), b"")
    if given != "utf-8" or not (declared := _DECLARED.match(start)):
        return given
    # An editor that converts a file to UTF-8 leaves its declaration as it was.
    with contextlib.suppress(UnicodeError):
        if not codecs.getincrementaldecoder(given)().decode(start).isascii():
            return given
    try:
        "".encode(name := declared[1].decode())
    except LookupError:
        return given
    return name


class _Table:
    """Picks the wanted texts out of each unit, whichever languages that unit has."""

    def __init__(self, path: Path, corpus: CorpusSpec) -> None:
        self.path, self.corpus, self._wanted = path, corpus, chosen_columns(corpus)
        self._languages: list[str] = []  # of the whole file, as they first occur
        self._matches: dict[tuple[str, ...], dict[str, list[int]]] = {}
        self._missing = set(self._wanted)
        self._rows: list[dict[str, Segment] | None] = []
        self._lines: list[int] = []

    def add(self, unit: list[Segment], line: int) -> None:
        matches = self._match(tuple(segment.lang for segment in unit))
        for key, found in matches.items():
            if len(found) > 1:
                names = " and ".join(dict.fromkeys(repr(unit[at].lang) for at in found))
                problem = f"The unit at {self.path}, line {line} has two texts in {names}"
                remedy = f"Keep one, name one in Corpus({key.partition('.')[0]}_column=...)"
                return self.add_bad(line, problem, remedy)
        self._rows.append({key: unit[found[0]] for key, found in matches.items() if found})
        self._lines.append(line)

    def add_bad(self, line: int, problem: str, remedy: str) -> None:
        if self.corpus.bad_rows == "error":
            raise bad_row_error(problem, remedy)
        self._rows.append(None)
        self._lines.append(line)

    def take(self) -> Chunk:
        """The units that were added since the last call."""
        rows = [row or {} for row in self._rows]
        texts = {key: [row[key].text if key in row else "" for row in rows] for key in self._wanted}
        lost = [sum(row[side].lost_codes for side in SIDES if side in row) for row in rows]
        chunk = Chunk(
            Chunk.of_texts(texts).columns,
            np.array(self._lines, np.int64),
            malformed=np.array([row is None for row in self._rows], bool),
            lost_codes=np.array(lost, np.int64),
        )
        self._rows, self._lines = [], []
        return chunk

    def check_languages(self) -> None:
        """Refuse a file in which no unit has one of the wanted languages."""
        if self._missing and self._languages:
            choose_columns(self._languages, self.corpus, str(self.path))

    def _match(self, langs: tuple[str, ...]) -> dict[str, list[int]]:
        """For each wanted column, the places of the languages that fit it best."""
        if langs not in self._matches:
            new = [lang for lang in dict.fromkeys(langs) if lang not in self._languages]
            self._languages = [*self._languages, *new][:MOST_COLUMNS]
            if len(self._matches) > MOST_COLUMNS:
                self._matches.clear()
            matches = {key: self._places(key, langs) for key in self._wanted}
            if matches.get("source") == matches.get("target"):  # as `en` fits en-US and en-GB
                matches |= {side: [] for side in SIDES}
            self._matches[langs] = matches
            self._missing -= {key for key, found in matches.items() if found}
        return self._matches[langs]

    def _places(self, key: str, langs: tuple[str, ...]) -> list[int]:
        if not isinstance(self._wanted[key], int):
            return find_column(langs, key, self.corpus)
        names = [self._languages[at] for at in find_column(self._languages, key, self.corpus)]
        return [at for at, lang in enumerate(langs) if lang in names]


class _Parser:
    """Gives each unit to the table. After a unit that is no valid XML, it starts afresh."""

    def __init__(self, table: _Table) -> None:
        self._table, self.unit_line = table, 1
        self._lines_fed = 0
        self._start_afresh(b"")

    def feed(self, data: bytes) -> None:
        drops = self._table.corpus.bad_rows == "drop"
        for piece in _BEFORE_UNIT.split(data) if drops else [data]:
            if self._broken and _BEFORE_UNIT.match(piece):
                self._start_afresh(b"<tmx><body>")
            if not self._broken:
                self._parse(piece, is_last=False)
            self._lines_fed += piece.count(b"\n")

    def finish(self, data: bytes) -> None:
        self.feed(data)
        if not self._broken:
            self._parse(b"", is_last=True)

    def _start_afresh(self, opening: bytes) -> None:
        self._unit: list[Segment] | None = None
        self._segment: Segment | None = None
        self._lang, self._broken, self._lines_before = "", False, self._lines_fed
        # Without a handler for external entities, expat fetches nothing, not even the DTD.
        self._expat = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.Parse(opening, False)

    def _parse(self, data: bytes, *, is_last: bool) -> None:
        try:
            self._expat.Parse(data, is_last)
            return
        except expat.ExpatError as error:
            problem = f"{self._place} is not valid XML: {expat.ErrorString(error.code)}"
            remedy = "Mend it"
        except _BadUnitError as error:
            problem, remedy = error.args
        if self._unit is None or is_last:
            raise SeqdmError(f"{problem}. {remedy}, or fetch the file again if it is cut short.")
        self._table.add_bad(self.unit_line, problem, remedy)
        self._broken = True

    @property
    def _line(self) -> int:
        return self._lines_before + self._expat.CurrentLineNumber

    @property
    def _place(self) -> str:
        return f"{self._table.path}, line {self._line}"

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._segment:
            self._segment.open(tag)
        elif tag == "tu":
            if self._unit is not None:
                problem = f"The unit at {self._table.path}, line {self.unit_line} has no end"
                self._table.add_bad(self.unit_line, problem, "Close it with </tu>")
            self._unit, self.unit_line = [], self._line
        elif tag == "tuv":
            self._lang = attributes.get("xml:lang", attributes.get("lang", "")).lower()
        elif tag == "seg":
            self._segment = Segment(self._lang, self._table.corpus.inline_codes == "keep")

    def _text(self, text: str) -> None:
        if self._segment:
            self._segment.write(text)

    def _end(self, tag: str) -> None:
        if self._segment and tag != "seg":
            self._segment.close(tag)
        elif self._segment:
            if self._unit is not None:
                self._unit.append(self._segment)
            self._segment = None
        elif tag == "tu" and self._unit is not None:
            unit, self._unit = self._unit, None
            self._table.add(unit, self.unit_line)

    def _refuse_entity(self, name: str, *_: Any) -> NoReturn:
        problem = f"{self._place} has the entity {name!r}, and none is expanded"
        raise _BadUnitError(problem, "Write its text in its place")
