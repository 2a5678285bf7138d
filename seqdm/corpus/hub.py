"""Open data sets of the `datasets` library: objects, local folders and hub names."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqdm.corpus import globs
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import is_found_by_side_name
from seqdm.corpus.directions import check_config_direction
from seqdm.corpus.formats.arrow import CHUNK_ROWS, read_tables
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.spec import CorpusSpec

_HUB_NAME = re.compile(
    r"hf://(datasets/)?(?P<repo>[^/@:]+/[^/@:]+)(/(?P<config>[^@:]+))?"
    r"(@(?P<revision>[^:]+))?(:(?P<split>.+))?"
)
_USUAL_SPLITS = {
    "train": ("train",),
    "val": ("validation", "val", "valid", "dev"),
    "test": ("test",),
    "predict": ("test",),
}


def is_data_set(name: str) -> bool:
    """Return True for a hub name, or a folder with perhaps a config and a split after it."""
    if name.startswith("hf://"):
        return True
    if globs.expand(name):
        return False
    return any(folder.is_dir() or _is_config(folder) for folder, _ in _folders_and_splits(name))


def open_hub(name: str, spec: CorpusSpec) -> RawCorpus:
    """Open `hf://owner/name[/config][@revision][:split]`, and download it if need be."""
    match = _HUB_NAME.fullmatch(name)
    if match is None:
        raise SeqdmError(f"{name} is not of the form hf://owner/name[/config][@revision][:split].")
    return open_dataset(_load_repository(name, **match.groupdict()), spec, name, untouched=True)


def open_local(name: str, spec: CorpusSpec) -> RawCorpus | None:
    """Open `folder[/config][:split]`, from `save_to_disk` or a copy of a data set repository.

    Returns None if there is no such folder.
    """
    for folder, split in _folders_and_splits(name):
        if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
            return open_dataset(_load_saved(folder), spec, str(folder), split, untouched=True)
        if (folder / "README.md").exists():
            data = _load_repository(name, str(folder), split=split)
        elif _is_config(folder):
            data = _load_repository(name, str(folder.parent), folder.name, split=split)
        elif folder.is_dir():
            raise SeqdmError(
                f"{folder} is a folder, but neither from save_to_disk nor a data set repository "
                f"with a README.md. Name its files, as in {folder / spec.split} or "
                f"{folder / spec.split}*.parquet."
            )
        else:
            continue
        return open_dataset(data, spec, str(folder), untouched=True)
    return None


def open_dataset(
    data: Any, spec: CorpusSpec, name: str, split: str | None = None, *, untouched: bool = False
) -> RawCorpus:
    """Open a Dataset, or a split of a DatasetDict.

    `untouched` says that seqdm has loaded it, so that no function of the user's has changed it.
    """
    import datasets

    if isinstance(data, datasets.DatasetDict):
        wanted = (split,) if split else _USUAL_SPLITS[spec.split]
        chosen = next((key for key in wanted if key in data), None)
        if chosen is None:
            raise SeqdmError(
                f"{name} has no split {wanted[0]!r}. It has {list(data)}: add one after a colon."
            )
        data, name = data[chosen], f"{name}:{chosen}"
    elif split:
        raise SeqdmError(f"{name} holds one data set, not splits: remove ':{split}'.")
    if not isinstance(data, datasets.Dataset):
        raise SeqdmError(
            f"The {spec.split} split is a {type(data).__name__}. Give a path, a Corpus, an "
            "Arrow table, a DataFrame or a datasets.Dataset (loaded without streaming)."
        )
    if data.format["type"] == "custom":
        raise SeqdmError(f"{name} has a transform, which would be ignored. Apply it with map().")
    if data.config_name and is_found_by_side_name(data.column_names, spec):
        check_config_direction(data.config_name, name, spec)

    def read() -> Iterator[Chunk]:
        tables = data.with_format("arrow").iter(CHUNK_ROWS)
        return read_tables(tables, data.data.schema, spec, name)

    # A fingerprint covers a function's code and not what it reads, so only files vouch for rows.
    tables = [table for table in (data.data, data._indices) if table is not None]
    is_mapped = all(isinstance(table, datasets.table.MemoryMappedTable) for table in tables)
    files = data.cache_files if untouched or is_mapped else []
    backing = [Path(file["filename"]) for file in files]
    return RawCorpus(spec, [name], [read], backing=backing, version=data._fingerprint)


def _folders_and_splits(name: str) -> list[tuple[Path, str | None]]:
    """Return each folder and split that a name may stand for. A colon may be part of a path."""
    readings: list[tuple[Path, str | None]] = [(Path(name).expanduser(), None)]
    folder, _, split = name.rpartition(":")
    if folder:
        readings.append((Path(folder).expanduser(), split))
    return readings


def _is_config(path: Path) -> bool:
    """Return True if the path is `repository/config`, for a config that its README.md declares."""
    from huggingface_hub import metadata_load

    try:
        card = metadata_load(path.parent / "README.md") or {}
        return path.name in [config["config_name"] for config in card.get("configs", [])]
    except Exception:  # any folder may have a README.md, with anything in it
        return False


def _load_saved(folder: Path) -> Any:
    import datasets

    try:
        return datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise SeqdmError(f"Cannot open {folder}: {error}. Save the data set again.") from None


def _load_repository(
    name: str,
    repo: str,
    config: str | None = None,
    revision: str | None = None,
    split: str | None = None,
) -> Any:
    """Load a repository from the hub or from a folder. `name` is what the user wrote."""
    import datasets

    try:
        builder = datasets.load_dataset_builder(repo, config, revision=revision)
        if type(builder).__name__ == "Cache":  # the hub could not be reached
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
    """Return the builder of the wanted revision. Offline, `datasets` takes its latest."""
    from huggingface_hub import try_to_load_from_cache

    card = try_to_load_from_cache(repo, "README.md", revision=revision, repo_type="dataset")
    commit = Path(card).parent.name if isinstance(card, str) else revision
    if Path(latest.cache_dir).with_name(commit.replace("/", "-")).is_dir():
        return type(latest)(
            repo_id=repo,
            dataset_name=latest.dataset_name,
            config_name=latest.config.name,
            version=str(latest.config.version),
            hash=commit,
        )
    if revision != "main":
        raise ConnectionError(f"revision {revision} is not among those cached")
    return latest
