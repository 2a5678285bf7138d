"""Open `datasets` objects, their folders and hub names."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqdm.corpus import stated_direction
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import goes_by_side
from seqdm.corpus.formats.arrow import CHUNK_ROWS, read_tables
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.spec import CorpusSpec

_NAME = re.compile(
    r"hf://(datasets/)?(?P<repo>[^/@:]+/[^/@:]+)(/(?P<config>[^@:]+))?"
    r"(@(?P<revision>[^:]+))?(:(?P<split>.+))?"
)
_USUAL_SPLITS = {
    "train": ("train",),
    "val": ("validation", "val", "valid", "dev"),
    "test": ("test",),
    "predict": ("test",),
}


def open_hub(name: str, corpus: CorpusSpec) -> RawCorpus:
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise SeqdmError(f"{name} is not of the form hf://owner/name[/config][@revision][:split].")
    return open_dataset(_load(name, **parts.groupdict()), corpus, name, opened=True)


def is_local(name: str) -> bool:
    return any(one.is_dir() or one.name in _configs(one.parent) for one, _ in _readings(name))


def _readings(name: str) -> list[tuple[Path, str | None]]:
    """The folder and the split that a name may stand for. A colon may be part of a path."""
    start, _, end = name.rpartition(":")
    whole = Path(name).expanduser(), None
    return [whole, (Path(start).expanduser(), end)] if start else [whole]


def open_local(name: str, corpus: CorpusSpec) -> RawCorpus | None:
    """Open `folder[/config][:split]`, from `save_to_disk` or a copy of a data set repository."""
    for folder, split in _readings(name):
        if any((folder / file).exists() for file in ("state.json", "dataset_dict.json")):
            return open_dataset(_load_saved(folder), corpus, str(folder), split, opened=True)
        if (folder / "README.md").exists():
            data = _load(name, str(folder), split=split)
        elif folder.name in _configs(folder.parent):
            data = _load(name, str(folder.parent), folder.name, split=split)
        elif folder.is_dir():
            raise SeqdmError(
                f"{folder} is a folder, but neither from save_to_disk nor a data set repository "
                f"with a README.md. Name its files, as in {folder / corpus.split} or "
                f"{folder / corpus.split}*.parquet."
            )
        else:
            continue
        return open_dataset(data, corpus, str(folder), opened=True)
    return None


def _configs(repository: Path) -> list[str]:
    """The configs that a repository's README.md declares."""
    from huggingface_hub import metadata_load

    try:
        card = metadata_load(repository / "README.md") or {}
        return [config["config_name"] for config in card.get("configs", [])]
    except Exception:  # any folder may have a README.md, with anything in it
        return []


def _load_saved(folder: Path) -> Any:
    import datasets

    try:
        return datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise SeqdmError(f"Cannot open {folder}: {error}. Save the data set again.") from None


def open_dataset(
    data: Any, corpus: CorpusSpec, name: str, split: str | None = None, *, opened: bool = False
) -> RawCorpus:
    """Open a data set. If seqdm has `opened` it, no function of the user's has changed it."""
    import datasets

    if isinstance(data, datasets.DatasetDict):
        wanted = (split,) if split else _USUAL_SPLITS[corpus.split]
        found = next((key for key in wanted if key in data), None)
        if found is None:
            raise SeqdmError(
                f"{name} has no split {wanted[0]!r}. It has {list(data)}: add one after a colon."
            )
        data, name = data[found], f"{name}:{found}"
    elif split:
        raise SeqdmError(f"{name} holds one data set, not splits: remove ':{split}'.")
    if not isinstance(data, datasets.Dataset):
        raise SeqdmError(
            f"The {corpus.split} split is a {type(data).__name__}. Give a path, a Corpus, an "
            "Arrow table, a DataFrame or a datasets.Dataset (loaded without streaming)."
        )
    if data.format["type"] == "custom":
        raise SeqdmError(f"{name} has a transform, which would be ignored. Apply it with map().")

    if data.config_name and goes_by_side(data.column_names, corpus):
        stated_direction.check_name(data.config_name, name, corpus)

    def read() -> Iterator[Chunk]:
        tables = data.with_format("arrow").iter(CHUNK_ROWS)
        return read_tables(tables, data.data.schema, corpus, name)

    # A fingerprint covers a function's code and not what it reads, so only files vouch for rows.
    tables = (table for table in (data.data, data._indices) if table is not None)
    on_disk = opened or all(isinstance(one, datasets.table.MemoryMappedTable) for one in tables)
    backing = [Path(file["filename"]) for file in data.cache_files if on_disk]
    return RawCorpus(corpus, [name], [read], backing=backing, version=data._fingerprint)


def _load(
    name: str,
    repo: str,
    config: str | None = None,
    revision: str | None = None,
    split: str | None = None,
) -> Any:
    import datasets

    try:
        builder = datasets.load_dataset_builder(repo, config, revision=revision)
        if type(builder).__name__ == "Cache":
            builder = _cached_revision(builder, repo, revision or "main")
        builder.download_and_prepare()
        return builder.as_dataset(split)
    except ConnectionError as error:
        raise MissingInputError(
            f"Cannot reach {name}: {error}. Connect once to download it, or use local files."
        ) from None
    # datasets and its HTTP client raise a dozen unrelated types for a wrong name.
    except Exception as error:
        raise SeqdmError(
            f"Cannot load {name}: {error} Check each part of name[/config][@revision][:split]; "
            "for a private or gated data set, run `hf auth login`."
        ) from error


def _cached_revision(latest: Any, repo: str, revision: str) -> Any:
    """The builder of the revision that is asked for. Offline, `datasets` takes its latest."""
    from huggingface_hub import try_to_load_from_cache

    card = try_to_load_from_cache(repo, "README.md", revision=revision, repo_type="dataset")
    commit = Path(card).parent.name if isinstance(card, str) else revision
    if Path(latest.cache_dir).with_name(commit.replace("/", "-")).is_dir():
        names = {"dataset_name": latest.dataset_name, "config_name": latest.config.name}
        return type(latest)(repo_id=repo, version=str(latest.config.version), hash=commit, **names)
    if revision != "main":
        raise ConnectionError(f"revision {revision} is not among those cached")
    return latest
