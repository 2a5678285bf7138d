"""Find the direction that a table states for each row, and tell which rows a corpus takes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import DIRECTION_KEYS, is_named_as
from seqdm.errors import SeqdmError
from seqdm.options.corpus import SIDES
from seqdm.options.languages import (
    code_of,
    is_common_language,
    language_of,
    same_language,
    standard_tag,
)
from seqdm.options.spec import CorpusSpec

_LANGUAGE_SEPARATOR = re.compile(r"[ _-]to[ _-]|[-=]?>|[-_2|/:\u2013\u2192]")
_CELL_END = "\x1f"
_OTHER, _VARIETY, _SAME, _UNKNOWN = range(4)  # how a stated language fits a declared one


class Direction(NamedTuple):
    """The languages that a row states for its sides. One that it does not state is ""."""

    source: str
    target: str

    def __str__(self) -> str:
        return "-".join(lang[:40] or "?" for lang in self)

    def swapped(self) -> "Direction":
        return Direction(self.target, self.source)


class StatedRows(NamedTuple):
    """A table's rows of one direction."""

    direction: Direction
    size: int
    first_place: str
    digest: str  # of their files and lines


def rows_by_direction(chunk: Chunk) -> dict[Direction, np.ndarray]:
    """Take the columns that state directions out of the chunk, and return each one's rows."""
    keys = [key for key in DIRECTION_KEYS if key in chunk.columns]
    columns = {key: chunk.columns.pop(key).cast(pa.large_string()).fill_null("") for key in keys}
    if not (columns and len(chunk)):
        return {}
    separator = pa.scalar(_CELL_END, pa.large_string())
    statements = pc.binary_join_element_wise(*columns.values(), separator).dictionary_encode()
    directions = [
        _direction_of(
            dict(zip(columns, normalize("NFKC", statement).split(_CELL_END), strict=False))
        )
        for statement in statements.dictionary.to_pylist()
    ]
    numbers = {direction: number for number, direction in enumerate(dict.fromkeys(directions))}
    row_numbers = np.array([numbers[direction] for direction in directions])[statements.indices]
    ends = np.bincount(row_numbers).cumsum()
    groups = np.split(np.argsort(row_numbers, kind="stable"), ends[:-1])
    return dict(zip(numbers, groups, strict=True))


def _direction_of(cells: dict[str, str]) -> Direction:
    pair = _split_pair(cells.get("direction.pair", ""))
    if "direction.swapped" in cells:
        pair = _split_pair(cells["direction.swapped"]).swapped()
    langs = (cells.get(f"direction.{side}", "").strip() or getattr(pair, side) for side in SIDES)
    return Direction(*langs)


@lru_cache(4096)
def _split_pair(pair: str) -> Direction:
    """Return the two languages in a name such as `en-de_DE`, if it has any."""
    pair = pair[:60].strip()
    # In `de_DE-fr` and `de-DE-fr` the first separator stands before a region.
    separators = sorted(
        _LANGUAGE_SEPARATOR.finditer(pair),
        key=lambda match: (match[0] == "_", pair[match.end() :][:1].isupper()),
    )
    cuts = [Direction(pair[: match.start()], pair[match.end() :]) for match in separators]
    if len(pair) == len("ende"):
        cuts.append(Direction(pair[:2], pair[2:]))
    return next((cut for cut in cuts if all(map(language_of, cut))), Direction("", ""))


def survey_directions(chunks: Iterable[Chunk]) -> list[StatedRows]:
    """Return the directions that a table states. If it has no such column, one chunk is read."""
    sizes: dict[Direction, int] = defaultdict(int)
    places: dict[Direction, str] = {}
    digests: dict[Direction, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
    for chunk in filter(len, chunks):
        if not (groups := rows_by_direction(chunk)):
            if not places:
                break
            groups = {Direction("", ""): np.arange(len(chunk))}  # a file without those columns
        for direction, rows in groups.items():
            sizes[direction] += len(rows)
            places.setdefault(direction, chunk.place(rows[0]))
            files_and_lines = np.stack([np.full(len(rows), chunk.file), chunk.lines[rows]])
            digests[direction].update(files_and_lines.tobytes())
    return [StatedRows(key, sizes[key], places[key], digests[key].hexdigest()) for key in places]


def directions_taken(stated: Sequence[StatedRows], spec: CorpusSpec) -> list[Direction]:
    """Return the stated directions whose rows are the corpus's. It is an error if none is."""
    every = [rows.direction for rows in stated]
    known = [direction for direction in every if any(map(language_of, direction))]
    taken = closest(every, declared_direction(spec))
    if not taken and spec.split == "predict":  # a source may be translated into any language
        taken = closest(every, Direction(str(spec.source_lang), ""))
    if taken:
        _check_one_script(taken, spec)
        return every if set(known) <= set(taken) else taken
    # If the table has one direction and the user has named another source column, trust the user.
    is_chosen = spec.source_column is not None and not is_named_as(spec.source_column, "source")
    fits_all = not any(_contradicts(direction, spec) for direction in known)
    if not spec.by_language and (fits_all or (is_chosen and len(known) == 1)):
        return every
    first = next((rows for rows in stated if _contradicts(rows.direction, spec)), stated[0])
    others = f" Its directions are {', '.join(map(str, known[:20]))}." if len(known) > 1 else ""
    raise SeqdmError(
        f"{first.first_place} is {first.direction}, and no row is {spec.direction}.{others} "
        "Declare only directions that the table has, in a list of corpora if need be. For the "
        "reverse of one, swap the columns, as in Corpus(source_column='target', "
        "target_column='source'), or set Corpus(both_directions=True)."
    )


def _check_one_script(taken: list[Direction], spec: CorpusSpec) -> None:
    """Refuse to take the varieties of a target language as one, if their scripts differ."""
    languages = {direction.target: language_of(direction.target) for direction in taken}
    by_script = {
        language.maximize().script: name for name, language in languages.items() if language
    }
    if len(by_script) > 1 and language_of(spec.target_lang) and spec.split != "predict":
        raise SeqdmError(
            f"The {spec.split} corpus {spec.name} would have targets in {len(by_script)} scripts. "
            f"Declare them apart, as in target_lang={list(by_script.values())}."
        )


def declared_direction(spec: CorpusSpec) -> Direction:
    return Direction(spec.source_lang or "", spec.target_lang)


def closest(stated: Sequence[Direction], wanted: Direction) -> list[Direction]:
    """Return the directions that are `wanted` exactly, or else those that are varieties of it."""
    fits = {
        direction: list(map(_fit, direction, wanted))
        for direction in stated
        if _fit(direction.source, wanted.source)
    }
    scores = {key: min(fit) for key, fit in fits.items() if min(fit) and set(fit) != {_UNKNOWN}}
    best = max(scores.values(), default=0)
    return [direction for direction, score in scores.items() if score == best]


@lru_cache(1 << 16)
def _fit(stated: str, declared: str) -> int:
    """Return how well a stated language fits a declared one, which may be a mere label."""
    if stated and standard_tag(stated) == standard_tag(declared):
        return _SAME
    language, wanted = language_of(stated), language_of(declared)
    if not stated or wanted is None:
        return _UNKNOWN
    if language is None or not same_language(stated, declared):
        return _OTHER
    # `zh_TW` is a variety of `zh` and of `zh_Hant`, but not of `zh_Hans`.
    return _VARIETY if wanted.script in (None, language.maximize().script) else _OTHER


def check_stated_direction(chunk: Chunk, spec: CorpusSpec) -> None:
    """Refuse a row in another language, of a text whose rows cannot be chosen by direction."""
    for direction, rows in rows_by_direction(chunk).items():
        if _contradicts(direction, spec):
            stated = " to ".join(repr(lang[:40]) for lang in direction if lang)
            raise _direction_error(f"{chunk.place(rows[0])} is {stated}", spec)


def check_config_direction(config: str, place: str, spec: CorpusSpec) -> None:
    """Refuse a data set whose config is named for another direction than the corpus's."""
    if _contradicts(_split_pair(config), spec):
        raise _direction_error(f"{place} is the config {config!r}", spec)


def _contradicts(direction: Direction, spec: CorpusSpec) -> bool:
    """Return True if the direction has another language on a side that is read."""
    declared = {side: code_of(getattr(spec, f"{side}_lang")) for side in SIDES}

    def differs(side: str, stated: str) -> bool:
        code = code_of(stated)
        if side not in spec.langs or not declared[side] or code in (None, declared[side]):
            return False
        # Many short words are three-letter codes too, so a rare one counts only if it is declared.
        return is_common_language(stated) or code in declared.values()

    return any(map(differs, SIDES, direction))


def _direction_error(statement: str, spec: CorpusSpec) -> SeqdmError:
    direction = " to ".join(spec.langs.values())
    return SeqdmError(
        f"{statement}, but it is read as {direction}. Correct the languages, or name the columns. "
        "For the reverse of a table's direction, that is Corpus(source_column='target', "
        "target_column='source')."
    )
