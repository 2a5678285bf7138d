"""Open `datasets` objects, their folders and hub names."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqdm.corpus.arrow import CHUNK_ROWS, read_tables
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.options import SplitCorpus
from seqdm.corpus.text import Text
from seqdm.errors import MissingInputError, SeqdmError

_NAME = re.compile(
    r"hf://(?P<repo>[^/@:]+/[^/@:]+)(/(?P<config>[^@:]+))?(@(?P<revision>[^:]+))?(:(?P<split>.+))?"
)
_USUAL_SPLITS = {
    "train": ("train",),
    "val": ("validation", "val", "valid", "dev"),
    "test": ("test",),
    "predict": ("test",),
}


def open_hub(name: str, corpus: SplitCorpus) -> Text:
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise SeqdmError(f"{name} is not of the form hf://owner/name[/config][@revision][:split].")
    return open_dataset(_load(name, **parts.groupdict()), corpus, name)


def open_folder(folder: Path, split: str | None, corpus: SplitCorpus) -> Text:
    """A `save_to_disk` folder, or a local copy of a data set repository."""
    import datasets

    if not any((folder / name).exists() for name in ("state.json", "dataset_dict.json")):
        if not (folder / "README.md").exists():
            raise SeqdmError(
                f"{folder} is a folder, but neither from save_to_disk nor a data set repository "
                f"with a README.md. Name its files, as in {folder / 'train'} or "
                f"{folder / '*.parquet'}."
            )
        return open_dataset(_load(str(folder), str(folder), split=split), corpus, str(folder))
    try:
        data = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise SeqdmError(f"Cannot open {folder}: {error}. Save the data set again.") from None
    return open_dataset(data, corpus, str(folder), split)


def open_dataset(data: Any, corpus: SplitCorpus, name: str, split: str | None = None) -> Text:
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
            "Arrow table or a datasets.Dataset (loaded without streaming)."
        )
    if data.format["type"] == "custom":
        raise SeqdmError(f"{name} has a transform, which would be ignored. Apply it with map().")

    def read() -> Iterator[Chunk]:
        tables = data.with_format("arrow").iter(CHUNK_ROWS)
        return read_tables(tables, data.data.schema, corpus, name)

    backing = [Path(file["filename"]) for file in data.cache_files]
    return Text(corpus, [name], [read], backing=backing, version=data._fingerprint)


def _load(
    name: str,
    repo: str,
    config: str | None = None,
    revision: str | None = None,
    split: str | None = None,
) -> Any:
    import datasets

    try:
        return datasets.load_dataset(repo, config, split=split, revision=revision)
    except ConnectionError as error:
        raise MissingInputError(
            f"Cannot reach {name}: {error}. Connect once to download it, or use local files."
        ) from None
    # datasets and its HTTP client raise a dozen unrelated types for a wrong name.
    except Exception as error:
        raise SeqdmError(
            f"Cannot load {name}: {error} Check the name, config, revision and split; "
            "for a private or gated data set, run `hf auth login`."
        ) from error
