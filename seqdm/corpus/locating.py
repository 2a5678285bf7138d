"""Work out what a split's string points at, and pick its reader."""

import sys
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from seqdm.corpus import globs, hub, number_words
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.conversations import as_one_column
from seqdm.corpus.files import COMPRESSION_SUFFIXES, utf8_blocks
from seqdm.corpus.formats.arrow import CHUNK_ROWS, read_tables, table_of_frame
from seqdm.corpus.formats.delimited import is_tabbed
from seqdm.corpus.formats.tables import READERS, table_suffix
from seqdm.corpus.raw import RawCorpus
from seqdm.corpus.side_by_side import is_data_set, side_by_side
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.spec import CorpusSpec, OneSide


def locate(corpus: CorpusSpec) -> RawCorpus:
    if corpus.messages:
        return replace(_locate(as_one_column(corpus)), spec=corpus)
    return _locate(corpus)


def _locate(corpus: CorpusSpec) -> RawCorpus:
    data = corpus.data
    if data is None:
        return _explicit_files(corpus)
    if isinstance(data, pa.Table):
        return _arrow_table(data, corpus, f"the {corpus.split} table")
    if is_data_frame(data):
        name = f"the {corpus.split} DataFrame"
        return _arrow_table(table_of_frame(data, corpus, name), corpus, name)
    if not isinstance(data, str):
        return hub.open_dataset(data, corpus, f"the {corpus.split} data set")
    if data == number_words.NAME:
        return _arrow_table(number_words.number_words(corpus.split), corpus, data)
    if data.startswith("hf://"):
        return hub.open_hub(data, corpus)
    if "://" in data:
        raise SeqdmError(
            f"{data}: only hf:// and {number_words.NAME} are known. Download it first."
        )
    if table_suffix(data):
        return _table_files(data, corpus)
    return _prefix_or_folder(data, corpus)


def is_data_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has made one has imported it
    return pandas is not None and isinstance(data, pandas.DataFrame)


def _arrow_table(table: pa.Table, corpus: CorpusSpec, name: str) -> RawCorpus:
    def read() -> Iterator[Chunk]:
        pieces = (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS))
        return read_tables(pieces, table.schema, corpus, name)

    return RawCorpus(corpus, [name], [read])


def _table_files(pattern: str, corpus: CorpusSpec) -> RawCorpus:
    """Open the tables that match a pattern. A file with an unknown suffix is read as TSV."""
    paths, suffix = globs.expand(pattern), table_suffix(pattern) or ".tsv"
    if not paths:
        raise MissingInputError(f"Found no file {pattern} for the {corpus.split} split.")
    names, readers = list(map(str, paths)), [partial(READERS[suffix], at, corpus) for at in paths]
    if corpus.split == "train":
        globs.warn_of_other_splits(pattern, paths)
    return RawCorpus(corpus, names, [*readers], paths, [suffix, corpus.named], table=suffix)


def _explicit_files(corpus: CorpusSpec) -> RawCorpus:
    patterns = {side: getattr(corpus, side) for side in corpus.langs}
    for side, pattern in patterns.items():
        if pattern is None:
            raise SeqdmError(f"The {corpus.split} split needs Corpus({side}=...) too.")
    found = _find(patterns, corpus)
    [pattern, *others], [first, *_] = patterns.values(), found.values()
    if isinstance(first, str) or isinstance(corpus, OneSide):
        return _aligned(found, corpus)
    if not others and corpus.table_options:
        return _table_files(pattern, corpus)
    if (found["source"] == found["target"]) if others else (corpus.source == corpus.target):
        if corpus.table_options or table_suffix(pattern) or is_tabbed(first[0], corpus):
            return _table_files(pattern, corpus)
    elif others and isinstance(second := found["target"], list) and len(first) == len(second):
        globs.check_pairing({pattern: first, others[0]: second})
    return _aligned(found, corpus)


def _find(patterns: dict[str, str], corpus: CorpusSpec) -> dict[str, list[Path] | str]:
    """Each pattern's files, or the pattern itself where it names a data set."""
    found = {key: one if is_data_set(one) else globs.expand(one) for key, one in patterns.items()}
    _check_found(found, {key: [pattern] for key, pattern in patterns.items()}, corpus)
    return found


def _prefix_or_folder(prefix: str, corpus: CorpusSpec) -> RawCorpus:
    langs = corpus.langs
    if len(set(langs.values())) < len(langs):
        raise SeqdmError(
            f"Both sides of {prefix} would be one file. Give source_lang and target_lang "
            "different names, or use Corpus(source=..., target=...)."
        )
    tried = {
        side: [f"{prefix}.{lang}{ending}" for ending in ("", *COMPRESSION_SUFFIXES)]
        for side, lang in langs.items()
    }
    found = {side: globs.expand_alternatives(names) for side, names in tried.items()}
    if not any(found.values()):
        if text := hub.open_local(prefix, corpus):
            return text
        paths = globs.expand(prefix)
        if paths and corpus.table_options:
            return _table_files(prefix, corpus)
        if len(langs) == 1 and not isinstance(corpus, OneSide):
            found = dict.fromkeys(langs, paths)
            tried = {side: [prefix, *names] for side, names in tried.items()}
        elif len(paths) == 1:
            next(utf8_blocks(paths[0], "latin-1", 8192), None)  # names a foreign format
            raise SeqdmError(
                f"{prefix} is one file, and not a table ({', '.join(READERS)}). If it is one, set "
                "Corpus(delimiter='\\t'). Otherwise give the prefix that two line-aligned files "
                "share, or Corpus(source=..., target=...)."
            )
    _check_found(found, tried, corpus)
    if len({tuple(globs.stem(path) for path in paths) for paths in found.values()}) > 1:
        stems = [{globs.stem(path) for path in paths} for paths in found.values()]
        raise SeqdmError(
            f"{min(set.union(*stems) - set.intersection(*stems))} has a file for only one of "
            f"{list(langs.values())}. Add the other, or narrow {prefix}."
        )
    if corpus.split == "train":
        globs.warn_of_other_splits(prefix, found["target"])
    return _aligned(found, corpus)


def _check_found(
    found: Mapping[str, Sized], tried: dict[str, list[str]], corpus: CorpusSpec
) -> None:
    missing = [name for side, paths in found.items() if not paths for name in tried[side]]
    if missing:
        error = SeqdmError if any(found.values()) else MissingInputError
        raise error(
            f"Found no file for the {corpus.split} split. Tried {', '.join(missing)}. "
            "Check the path and the language names."
        )


def _aligned(sides: Mapping[str, list[Path] | str], corpus: CorpusSpec) -> RawCorpus:
    try:
        others = _find(corpus.factors | corpus.further_targets, corpus)
    except MissingInputError as error:  # the sides are there, so the corpus is not absent
        raise SeqdmError(str(error)) from None
    # Where `documents` names no file, it is a column of a side's table.
    ids = {key: paths for key, name in corpus.document_ids.items() if (paths := globs.expand(name))}
    side = next(iter(corpus.langs))
    for paths in ids.values():
        if isinstance(own := sides[side], list) and len(own) == len(paths) > 1:
            pattern = getattr(corpus, side) or f"{corpus.data}.{corpus.langs[side]}"
            globs.check_pairing({pattern: own, str(corpus.documents): paths})
    return side_by_side({**sides, **others, **ids}, corpus)
