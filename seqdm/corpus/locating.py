"""Work out what a split's string points at, and pick its reader."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from seqdm.corpus import globs, hub, number_words
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.decoding import COMPRESSIONS, utf8_blocks
from seqdm.corpus.formats.aligned import read_aligned
from seqdm.corpus.formats.arrow import CHUNK_ROWS, read_tables
from seqdm.corpus.formats.delimited import is_tabbed
from seqdm.corpus.formats.tables import READERS
from seqdm.corpus.options import SplitCorpus
from seqdm.corpus.text import Text
from seqdm.errors import MissingInputError, SeqdmError


def locate(corpus: SplitCorpus) -> Text:
    data = corpus.data
    if data is None:
        return _explicit_files(corpus)
    if isinstance(data, pa.Table):
        return _arrow_table(data, corpus, f"the {corpus.split} table")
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
    if _table_suffix(data):
        return _table_files(data, corpus)
    return _prefix_or_folder(data, corpus)


def _arrow_table(table: pa.Table, corpus: SplitCorpus, name: str) -> Text:
    def read() -> Iterator[Chunk]:
        pieces = (table.slice(start, CHUNK_ROWS) for start in range(0, len(table), CHUNK_ROWS))
        return read_tables(pieces, table.schema, corpus, name)

    return Text(corpus, [name], [read])


def _table_suffix(name: str) -> str | None:
    suffix = globs.uncompressed(Path(name)).suffix.lower()
    return suffix if suffix in READERS else None


def _table_files(pattern: str, corpus: SplitCorpus) -> Text:
    """A file that is named as no kind of table is read as TSV."""
    paths, suffix = globs.expand(pattern), _table_suffix(pattern) or ".tsv"
    if not paths:
        raise MissingInputError(f"Found no file {pattern} for the {corpus.split} split.")
    names, readers = list(map(str, paths)), [partial(READERS[suffix], at, corpus) for at in paths]
    if corpus.split == "train":
        globs.check_one_split(pattern, names)
    return Text(corpus, names, [*readers], paths, [suffix, corpus.named], table=suffix)


def _explicit_files(corpus: SplitCorpus) -> Text:
    patterns = {side: getattr(corpus, side) for side in corpus.langs}
    for side, pattern in patterns.items():
        if pattern is None:
            raise SeqdmError(f"The {corpus.split} split needs Corpus({side}=...) too.")
    found = {side: globs.expand(pattern) for side, pattern in patterns.items()}
    _check_found(found, {side: [pattern] for side, pattern in patterns.items()}, corpus)
    [pattern, *others], [paths, *_] = patterns.values(), found.values()
    if not others:
        if corpus.table_options:
            return _table_files(pattern, corpus)
    elif found["source"] != found["target"]:
        if len(set(map(len, found.values()))) == 1:
            globs.check_pairing({patterns[side]: found[side] for side in found})
    elif corpus.table_options or _table_suffix(pattern) or is_tabbed(paths[0], corpus):
        return _table_files(pattern, corpus)
    return _aligned(found, corpus)


def _prefix_or_folder(prefix: str, corpus: SplitCorpus) -> Text:
    langs = corpus.langs
    if len(set(langs.values())) < len(langs):
        raise SeqdmError(
            f"Both sides of {prefix} would be one file. Give source_lang and target_lang "
            "different names, or use Corpus(source=..., target=...)."
        )
    tried = {
        side: [f"{prefix}.{lang}{ending}" for ending in ("", *COMPRESSIONS)]
        for side, lang in langs.items()
    }
    found = {side: globs.one_of_each(names) for side, names in tried.items()}
    if not any(found.values()):
        if text := hub.open_local(prefix, corpus):
            return text
        paths = globs.expand(prefix)
        if paths and corpus.table_options:
            return _table_files(prefix, corpus)
        if len(langs) == 1:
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
        globs.check_one_split(prefix, list(map(str, found["target"])))
    return _aligned(found, corpus)


def _check_found(
    found: dict[str, list[Path]], tried: dict[str, list[str]], corpus: SplitCorpus
) -> None:
    missing = [name for side, paths in found.items() if not paths for name in tried[side]]
    if missing:
        error = SeqdmError if any(found.values()) else MissingInputError
        raise error(
            f"Found no file for the {corpus.split} split. Tried {', '.join(missing)}. "
            "Check the path and the language names."
        )


def _aligned(found: dict[str, list[Path]], corpus: SplitCorpus) -> Text:
    if corpus.table_options:
        unused = ", ".join(corpus.table_options)
        warnings.warn(f"{corpus.name} is read as whole lines, so remove {unused}.", stacklevel=2)
    if corpus.extras:
        raise SeqdmError(f"{corpus.name} is line-aligned files, and extra_columns needs a table.")
    if columns := list(corpus.prompt_columns.values()):
        raise SeqdmError(
            f"The prompt of {corpus.name} has {{{columns[0]}}}, but line-aligned files have no "
            "columns. Use a table, or double the braces to keep them as text."
        )
    for key, pattern in corpus.named.items():
        found[key] = globs.expand(pattern)
        _check_found(found, {key: [pattern]}, corpus)
    if len(set(map(len, found.values()))) > 1:
        counts = ", ".join(f"{len(paths)} like {paths[0]}" for paths in found.values())
        raise SeqdmError(f"The {corpus.split} split's files do not pair up: {counts}.")
    groups = [dict(zip(found, paths, strict=True)) for paths in zip(*found.values(), strict=True)]
    return Text(
        corpus,
        [" | ".join(str(group[side]) for side in corpus.langs) for group in groups],
        [partial(read_aligned, group, corpus) for group in groups],
        [path for group in groups for path in group.values()],
        list(found),
    )
