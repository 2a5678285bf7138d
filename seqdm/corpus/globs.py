"""Expand patterns into files, and check that those belong together."""

import glob
import os
import re
import warnings
from pathlib import Path

from seqdm.corpus.files import COMPRESSIONS
from seqdm.corpus.foreign import refuse_stream
from seqdm.errors import SeqdmError, log


def expand(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    refuse_stream(path)
    names = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute path)
    return [Path(name) for name in sorted(names, key=_natural_order) if Path(name).is_file()]


def one_of_each(patterns: list[str]) -> list[Path]:
    """Expand the patterns. Of a file that is both plain and compressed, keep the first match."""
    chosen: dict[str, Path] = {}
    for path in (path for pattern in patterns for path in expand(pattern)):
        if (first := chosen.setdefault(stem(path), path)) != path:
            log.info("Reading %s and not %s", first, path)
    return [chosen[name] for name in sorted(chosen, key=_natural_order)]


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def stem(path: Path) -> str:
    return str(uncompressed(path).with_suffix(""))


def check_pairing(found: dict[str, list[Path]]) -> None:
    """The files of two patterns pair up in order, so what varies in their names must agree."""
    first, second = (_varying(pattern, paths) for pattern, paths in found.items())
    if list(first) == list(second):
        return
    if first.keys() & second.keys():
        odd = [str((first | second)[part]) for part in sorted(first.keys() ^ second.keys())]
        raise SeqdmError(
            f"{' and '.join(found)} do not pair up: {', '.join(odd[:10])} would each get another "
            "file's partner. Add the missing files, or narrow the patterns."
        )
    pairs = [f"{one} with {other}" for one, other in zip(*found.values(), strict=False)]
    warnings.warn(
        f"The files' names do not show which belong together. Pairing {', '.join(pairs[:3])}"
        f"{' and so on' if len(pairs) > 3 else ''}. If that is wrong, list each Corpus by itself.",
        stacklevel=2,
    )


def _varying(pattern: str, paths: list[Path]) -> dict[str, Path]:
    names = [str(uncompressed(path)) for path in paths]
    # A lone file has only its pattern to differ from.
    others = [*names, str(uncompressed(Path(pattern).expanduser()))] if len(names) == 1 else names
    start = _common_start(others)
    end = _common_start([name[start:][::-1] for name in others])
    return {name[start : len(name) - end]: path for name, path in zip(names, paths, strict=True)}


def _common_start(names: list[str]) -> int:
    return len(os.path.commonprefix(names))  # noqa: RUF071 (characters are meant)


def check_one_split(pattern: str, names: list[str]) -> None:
    """Check that a training pattern does not match val or test files too."""
    start = names[0].rfind(os.sep, 0, _common_start(names)) + 1

    def named(words: str) -> list[str]:
        word = re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
        return [name for name in names if word.search(name, start)]

    others = named("test|dev|val|valid|validation")
    if others and set(named("train")) - set(others):
        warnings.warn(
            f"{pattern} puts {others[0]} into training too. Narrow it to the training files.",
            stacklevel=2,
        )


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name
