"""Find a pretrained tokenizer's files: in a folder, on the hub, or by saving an object."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from seqdm.errors import MissingInputError, SeqdmError
from seqdm.storage.cache import Memo
from seqdm.tokenizer.loading.hub_files import HubFiles

# The later ones count for more.
_CONFIGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json")
# A tokenizer object does not save these, so they are looked for where it came from.
_MODEL_FILES = ("config.json", "generation_config.json")


@dataclass(frozen=True)
class Files:
    name: str
    find: Callable[[str], Path | None]

    def get(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise SeqdmError(f"{self.name} lacks {file}. Save or download the tokenizer again.")

    def read_json(self, file: str) -> dict[str, Any]:
        """The file's content, or an empty dict if it is absent."""
        try:
            return dict(json.loads(path.read_bytes())) if (path := self.find(file)) else {}
        except (OSError, ValueError, TypeError) as error:
            raise SeqdmError(f"Cannot read {file} of {self.name}: {error}. Mend it.") from None

    @cached_property
    def config(self) -> dict[str, Any]:
        found = (self.read_json(file).items() for file in _CONFIGS)
        return {key: value for items in found for key, value in items}


@contextlib.contextmanager
def open_files(pretrained: Any, memo: Memo) -> Iterator[Files]:
    if isinstance(pretrained, str):
        yield _named(pretrained, memo)
        return
    with tempfile.TemporaryDirectory() as folder:
        if hasattr(pretrained, "save_pretrained"):
            pretrained.save_pretrained(folder)
        else:
            pretrained.save(f"{folder}/tokenizer.json")
        origin = getattr(pretrained, "name_or_path", "")

        def find(file: str) -> Path | None:
            if file in _MODEL_FILES:
                return _beside_model(origin, file)
            return _local(Path(folder), file)

        yield Files(f"the {type(pretrained).__name__}", find)


def _beside_model(origin: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if not origin or Path(origin).exists():
        return _local(Path(origin), file) if origin else None
    with contextlib.suppress(ValueError):
        if isinstance(cached := try_to_load_from_cache(origin, file), str):
            return Path(cached)
    return None


def _named(name: str, memo: Memo) -> Files:
    path = Path(name).expanduser()
    if path.is_dir():
        return Files(name, partial(_local, path))
    if path.is_file():
        if path.name == "tokenizer.json":
            return Files(name, partial(_local, path.parent))
        return Files(name, {"tokenizer.json": path}.get)
    if path.suffix == ".json" or path.is_absolute() or name.startswith("."):
        raise MissingInputError(
            f"Found no tokenizer at {path}. Check Tokenization(pretrained=...)."
        )
    return Files(name, HubFiles(name, memo).find)


def _local(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None
