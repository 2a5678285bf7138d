"""A corpus whose sides are in different files. Each is whole lines, or a table's text column."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from seqdm.corpus import globs, hub
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import ColumnError, chosen_columns, column_error, find_column
from seqdm.corpus.dialects import Dialect
from seqdm.corpus.formats import jsonl
from seqdm.corpus.formats.aligned import read_aligned, read_whole_lines
from seqdm.corpus.formats.tables import READERS, table_suffix
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import SeqdmError
from seqdm.options.languages import same_language
from seqdm.options.prompts import CONTEXT
from seqdm.options.spec import CorpusSpec, OneSide, side_of

_MOST_TITLE_ROWS = 5


def is_data_set(pattern: str) -> bool:
    """Whether it is a hub name, or a folder with perhaps a config and a split after it."""
    if pattern.startswith("hf://"):
        return True
    return not globs.expand(pattern) and hub.is_local(pattern)


def side_by_side(found: dict[str, list[Path] | str], corpus: CorpusSpec) -> RawCorpus:
    """`found` has the files of each side, factor and reference, or the name of its data set."""
    in_columns = replace(corpus, documents=None) if found.keys() & corpus.document_ids else corpus
    parts = {
        key: _lines(key, origin, corpus)
        if key in corpus.document_ids
        else _part(key, origin, in_columns)
        for key, origin in found.items()
    }
    _check_options({key for key, part in parts.items() if part.form}, in_columns)
    if len({len(part.readers) for part in parts.values()}) > 1:
        counts = ", ".join(f"{len(part.names)} like {part.names[0]}" for part in parts.values())
        raise SeqdmError(f"The {corpus.split} split's files do not pair up: {counts}.")
    groups = range(len(next(iter(parts.values())).readers))

    def read(at: int) -> Iterator[Chunk]:
        names = [part.names[at] for part in parts.values()]
        return read_aligned(names, [part.readers[at]() for part in parts.values()])

    text = RawCorpus(
        corpus,
        [" | ".join(parts[side].names[at] for side in corpus.langs) for at in groups],
        [partial(read, at) for at in groups],
    )
    if all(part.files for part in parts.values()):
        files = [part.files[at] for at in groups for part in parts.values()]
        tables = [[key, part.form] for key, part in parts.items() if part.form]
        return replace(text, files=files, form=[*parts, *tables])
    backing = [part.files or part.backing for part in parts.values()]
    version = " ".join(part.version for part in parts.values())
    return replace(text, backing=[*chain(*backing)] if all(backing) else [], version=version)


def _part(key: str, origin: list[Path] | str, corpus: CorpusSpec) -> RawCorpus:
    """The text of one side, factor or reference. Its `form` is None if it is whole lines."""
    side = side_of(key)
    own = corpus.one_side(side, has_columns=key == side)
    if isinstance(origin, str):
        text = hub.open_hub(origin, own) if "://" in origin else hub.open_local(origin, own)
        assert text is not None
        text = replace(text, form="data set")
    elif _is_table(origin[0], own):
        suffix = str(table_suffix(str(origin[0])))
        readers = [partial(READERS[suffix], path, own) for path in origin]
        text = RawCorpus(own, list(map(str, origin)), [*readers], origin, [suffix, own.named])
    else:
        return _lines(key, origin, own)
    return replace(text, readers=[partial(_renamed, read, side, key) for read in text.readers])


def _lines(key: str, paths: Any, corpus: CorpusSpec) -> RawCorpus:
    readers = [partial(read_whole_lines, path, key, corpus) for path in paths]
    return RawCorpus(corpus, list(map(str, paths)), [*readers], paths)


def _renamed(read: Callable[[], Iterator[Chunk]], old: str, new: str) -> Iterator[Chunk]:
    for chunk in read():
        chunk.columns[new] = chunk.columns.pop(old)
        yield chunk


def _is_table(path: Path, corpus: OneSide) -> bool:
    """A file's name does not decide this alone: plain sentences are often saved as .csv."""
    suffix = table_suffix(str(path))
    if suffix in (".tsv", ".csv"):
        return _has_columns(path, corpus)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return jsonl.holds_objects(path, corpus) and not _is_json_as_text(path, corpus)
    return suffix is not None


def _has_columns(path: Path, corpus: OneSide) -> bool:
    if corpus.header or corpus.quoting or chosen_columns(corpus)[corpus.side] is not None:
        return True
    rows = list(Dialect(path, corpus, "\t", quoting=False).head().values()) or [[""]]
    first, *later = (
        [cell.strip(' "') for cell in re.split("[\t,;|]", "\t".join(row))]
        for row in rows[: _MOST_TITLE_ROWS + 1]
    )
    headers = [first, *(names for names in later if len(names) > 1)]
    langs = list(filter(None, [corpus.source_lang, corpus.target_lang]))
    names_a_language = any(same_language(cell, lang) for cell in first for lang in langs)
    if corpus.header is None and (
        names_a_language
        or any(find_column(one, corpus.side, corpus, exact=True) for one in headers)
    ):
        return True
    is_numbered = len(rows) > 3 and all(re.match(r'"?\d+"?[,;|]\D', row[0]) for row in rows[1:])
    if is_numbered or all(len(row) > 1 for row in rows):
        remedy = ", or name the file .txt if each line is one text"
        raise column_error(f"{path} has no header that names its text", first, remedy)
    return False


def _is_json_as_text(path: Path, corpus: OneSide) -> bool:
    """Whether the JSON itself is to be learned, as it may be opposite a file of plain text."""
    opposite = corpus.target if corpus.side == "source" else corpus.source
    if not opposite or table_suffix(opposite) or is_data_set(opposite):
        return False
    if chosen_columns(corpus)[corpus.side] is not None:
        return False
    try:
        next(jsonl.read_json(path, corpus), None)
    except ColumnError as error:
        warnings.warn(
            f"Each line of {path} is read as one text, with its JSON. {error} If the JSON is "
            "meant, name the file .txt.",
            stacklevel=2,
        )
        return True
    return False


def _check_options(tables: set[str], corpus: CorpusSpec) -> None:
    if corpus.table_options and not tables:
        unused = ", ".join(corpus.table_options)
        warnings.warn(f"{corpus.name} is read as whole lines, so remove {unused}.", stacklevel=2)
    if corpus.extras and "target" not in tables:
        raise SeqdmError(f"{corpus.name} is line-aligned files, and extra_columns needs a table.")
    if any(side_of(key) not in tables for key in corpus.document_ids):
        raise SeqdmError(
            f"Found no file {corpus.documents} for the documents of the {corpus.split} corpus "
            f"{corpus.name}, which is line-aligned files. It needs one id for each line."
        )
    if "source" not in tables and (columns := list(corpus.table_columns.values())):
        remedy = "Set Corpus(context=...)" if columns[0] == CONTEXT.column else "Use a table"
        raise SeqdmError(
            f"The prompt of {corpus.name} has {{{columns[0]}}}, but line-aligned files have no "
            f"columns. {remedy}, or double the braces to keep them as text."
        )
