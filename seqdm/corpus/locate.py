"""Work out what a split's string points at, and pick its reader."""

import glob
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from seqdm.corpus import hub, number_words
from seqdm.corpus.aligned import read_aligned
from seqdm.corpus.arrow import CHUNK_ROWS, read_parquet, read_tables
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.delimited import read_csv, read_tsv
from seqdm.corpus.files import COMPRESSIONS
from seqdm.corpus.jsonl import read_jsonl
from seqdm.corpus.options import SplitCorpus
from seqdm.corpus.text import Text
from seqdm.errors import MissingInputError, SeqdmError, log

_TABLES: dict[str, Callable[[Path, SplitCorpus], Iterator[Chunk]]] = {
    ".tsv": read_tsv,
    ".csv": read_csv,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_jsonl,
    ".parquet": read_parquet,
}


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
    path = Path(name.lower())
    suffix = Path(path.stem).suffix if path.suffix in COMPRESSIONS else path.suffix
    return suffix if suffix in _TABLES else None


def _table_files(pattern: str, corpus: SplitCorpus) -> Text:
    paths, suffix = _expand(pattern), _table_suffix(pattern)
    if not paths or suffix is None:
        raise MissingInputError(f"Found no file {pattern} for the {corpus.split} split.")
    readers = [partial(_TABLES[suffix], path, corpus) for path in paths]
    return Text(corpus, list(map(str, paths)), [*readers], paths, [suffix, corpus.factors])


def _explicit_files(corpus: SplitCorpus) -> Text:
    patterns = {side: getattr(corpus, side) for side in corpus.langs}
    for side, pattern in patterns.items():
        if pattern is None:
            raise SeqdmError(f"The {corpus.split} split needs Corpus({side}=...) too.")
    found = {side: _expand(pattern) for side, pattern in patterns.items()}
    _check_found(found, {side: [pattern] for side, pattern in patterns.items()}, corpus)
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
    found = {side: _one_of_each(names) for side, names in tried.items()}
    if not any(found.values()):
        folder, _, split = prefix.rpartition(":")
        if Path(prefix).expanduser().is_dir():
            return hub.open_folder(Path(prefix).expanduser(), None, corpus)
        if folder and Path(folder).expanduser().is_dir():
            return hub.open_folder(Path(folder).expanduser(), split, corpus)
        if len(langs) == 1:
            found = {side: _expand(prefix) for side in langs}
            tried = {side: [prefix, *names] for side, names in tried.items()}
        elif Path(prefix).is_file():
            raise SeqdmError(
                f"{prefix} is one file, and not a table ({', '.join(_TABLES)}). Give the prefix "
                "that two line-aligned files share, or Corpus(source=..., target=...)."
            )
    _check_found(found, tried, corpus)
    if len({tuple(_stem(path) for path in paths) for paths in found.values()}) > 1:
        stems = [{_stem(path) for path in paths} for paths in found.values()]
        raise SeqdmError(
            f"{min(set.union(*stems) - set.intersection(*stems))} has a file for only one of "
            f"{list(langs.values())}. Add the other, or narrow {prefix}."
        )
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
    for key, pattern in corpus.factors.items():
        found[key] = _expand(pattern)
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


def _one_of_each(patterns: list[str]) -> list[Path]:
    """Where a file is there both plain and compressed, the first form."""
    chosen: dict[str, Path] = {}
    for path in (path for pattern in patterns for path in _expand(pattern)):
        if (first := chosen.setdefault(_stem(path), path)) != path:
            log.info("Reading %s and not %s", first, path)
    return [chosen[stem] for stem in sorted(chosen, key=_natural_order)]


def _stem(path: Path) -> str:
    return str((path.with_suffix("") if path.suffix in COMPRESSIONS else path).with_suffix(""))


def _expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    names = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute path)
    return [Path(name) for name in sorted(names, key=_natural_order) if Path(name).is_file()]


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name
