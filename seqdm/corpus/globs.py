"""Expand patterns into files, and check that those files belong together."""

import glob
import os
import re
import warnings
from pathlib import Path

from seqdm.corpus.files import refuse_stream, uncompressed
from seqdm.errors import SeqdmError, log


def expand(pattern: str) -> list[Path]:
    """Return the files that a path or a glob matches, with part-2 before part-10."""
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    refuse_stream(path)
    names = glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob takes no absolute path)
    return [Path(name) for name in sorted(names, key=_natural_order) if Path(name).is_file()]


def expand_alternatives(patterns: list[str]) -> list[Path]:
    """Expand the patterns. Of a file that is both plain and compressed, keep the first match."""
    by_stem: dict[str, Path] = {}
    for pattern in patterns:
        for path in expand(pattern):
            chosen = by_stem.setdefault(stem(path), path)
            if chosen != path:
                log.info("Reading %s and not %s", chosen, path)
    return [by_stem[name] for name in sorted(by_stem, key=_natural_order)]


def stem(path: Path) -> str:
    """Return the path without its compression and its language: `train` for `train.de.gz`."""
    return str(uncompressed(path).with_suffix(""))


def check_pairing(matches: dict[str, list[Path]]) -> None:
    """Check the files of two patterns. They pair up in order, so their names must vary alike."""
    first, second = (_by_varying_part(pattern, paths) for pattern, paths in matches.items())
    if list(first) == list(second):
        return
    if first.keys() & second.keys():
        paths = first | second
        unpaired = [str(paths[part]) for part in sorted(first.keys() ^ second.keys())]
        raise SeqdmError(
            f"{' and '.join(matches)} do not pair up: {', '.join(unpaired[:10])} would each get "
            "another file's partner. Add the missing files, or narrow the patterns."
        )
    pairs = [f"{path} with {partner}" for path, partner in zip(*matches.values(), strict=False)]
    warnings.warn(
        f"The files' names do not show which belong together. Pairing {', '.join(pairs[:3])}"
        f"{' and so on' if len(pairs) > 3 else ''}. If that is wrong, list each Corpus by itself.",
        stacklevel=2,
    )


def _by_varying_part(pattern: str, paths: list[Path]) -> dict[str, Path]:
    """Return the files by the part of their names that differs among them."""
    names = [str(uncompressed(path)) for path in paths]
    compared = names
    if len(names) == 1:  # a lone file has only its pattern to differ from
        compared = [*names, str(uncompressed(Path(pattern).expanduser()))]
    prefix = _common_prefix_length(compared)
    suffix = _common_prefix_length([name[prefix:][::-1] for name in compared])
    parts = [name[prefix : len(name) - suffix] for name in names]
    return dict(zip(parts, paths, strict=True))


def warn_of_other_splits(pattern: str, paths: list[Path]) -> None:
    """Warn if a training pattern matches val or test files too."""
    names = list(map(str, paths))
    # The folder that all share may have any name.
    start = names[0].rfind(os.sep, 0, _common_prefix_length(names)) + 1

    def names_with(words: str) -> list[str]:
        word = re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
        return [name for name in names if word.search(name, start)]

    evaluation = names_with("test|dev|val|valid|validation")
    if evaluation and set(names_with("train")) - set(evaluation):
        warnings.warn(
            f"{pattern} puts {evaluation[0]} into training too. Narrow it to the training files.",
            stacklevel=2,
        )


def _common_prefix_length(names: list[str]) -> int:
    return len(os.path.commonprefix(names))  # noqa: RUF071 (characters are meant)


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a key that sorts the numbers in a name by their values."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
