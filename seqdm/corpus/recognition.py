"""Find out whether a table holds conversations, by its first rows. Pairs stay pairs."""

import contextlib
import json
from itertools import chain
from pathlib import Path

from seqdm.corpus import globs, hub
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import ColumnError
from seqdm.corpus.conversations import LAYOUTS, filled_columns, find_opening, holds_turns
from seqdm.corpus.formats import table_suffix
from seqdm.corpus.json_values import json_cells
from seqdm.corpus.locating import locate
from seqdm.corpus.raw import stamp
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.corpus import SIDES
from seqdm.options.spec import ANY_LAYOUT, CorpusSpec
from seqdm.storage.cache import Memo
from seqdm.storage.keys import layout_key, place_of

Found = dict[str, str | None]  # options of a Corpus, or none for a table that has no conversations
_FOR_PAIRS = "Give target_lang and source_lang if it holds pairs."
_KEPT_FIELDS = (
    *("split", "name", "direction", "target_lang"),
    *("encoding", "delimiter", "quoting", "max_line_bytes", "bad_rows", "header"),
)


def conversation_options(spec: CorpusSpec, memo: Memo, *, expects_chat: bool) -> Found:
    """Return the options that read a corpus as conversations, if it holds them and names none.

    A data set may need a download, so it is looked at only where a chat is to be expected.
    """
    has_languages = spec.messages != ANY_LAYOUT
    if spec.data is None or spec.lang or (spec.messages and has_languages):
        return {}
    try:
        if not isinstance(spec.data, str):
            return _look_at(spec)
        return _remembered(spec, memo, may_download=expects_chat or not has_languages)
    except SeqdmError:
        if has_languages:  # opening it as pairs tells what is wrong
            return {}
        raise


def _remembered(spec: CorpusSpec, memo: Memo, *, may_download: bool) -> Found:
    """Look at a table only if it has changed. If it is absent, take what was last found in it."""
    name, key, place = spec.data, layout_key(spec), place_of(spec.data)
    if table_suffix(name) == ".tmx" and not spec.messages:
        return {}
    paths = globs.expand(name) if table_suffix(name) else list(Path(name).expanduser().glob("*"))
    if not paths and not (may_download and hub.is_data_set(name)):
        found = memo.recall_input(key, place, json.dumps)
        if not found and spec.messages:
            raise MissingInputError(
                f"Found no table {name} for the {spec.split} split. Check the path. {_FOR_PAIRS}"
            )
        return found or {}
    stamps = list(map(stamp, sorted(paths)))
    found = json.loads(memo.digest([key, place], stamps, lambda: json.dumps(_look_at(spec))))
    memo.remember_input(key, place, found)
    return found


def _look_at(spec: CorpusSpec) -> Found:
    names = _layout_columns(spec)
    opening = find_opening(names, spec.split)
    if opening is None and spec.messages:
        raise SeqdmError(
            f"The {spec.split} table {spec.data if isinstance(spec.data, str) else 'in memory'} "
            "has none of the usual layouts of conversations: `messages`, `conversations`, "
            "`instruction` with `output`, or `prompt` with `completion`. Name another column of "
            f"turns in Corpus(messages=...). {_FOR_PAIRS}"
        )
    if opening is None or (not spec.messages and _reads_as_pairs(spec, opening)):
        return {}
    found: Found = {"messages": opening}
    if {"chosen", "rejected"} <= names and spec.split != "predict":
        found["rejected"] = "rejected"
    if spec.source_column == opening and spec.target_column in LAYOUTS[opening].answers:
        found |= dict.fromkeys(f"{side}_column" for side in SIDES)
    return found


def _layout_columns(spec: CorpusSpec) -> set[str]:
    """Return those of the layouts' columns that have a cell in the table's first rows."""
    kept = {name: getattr(spec, name) for name in _KEPT_FIELDS}
    # A header is found by a name in it, since titles may stand above it. Elsewhere any column does.
    is_delimited = isinstance(spec.data, str) and table_suffix(spec.data) in (".csv", ".tsv")
    columns: list[str | int] = [*LAYOUTS] if is_delimited else [0]
    for column in columns:
        with contextlib.suppress(ColumnError):
            any_layout = CorpusSpec(spec.data, **kept, messages=ANY_LAYOUT, target_column=column)
            return {name.partition(".")[0] for name in filled_columns(_first_rows(any_layout))}
    return set()


def _reads_as_pairs(spec: CorpusSpec, opening: str) -> bool:
    """Return True if its sides are found, and begin neither with turns nor with the header."""
    try:
        chunk = _first_rows(spec)
    except ColumnError:
        return False
    sides = [json_cells(chunk.columns[side][:2]) for side in spec.langs]
    first_pair = {texts[0].decode().strip().casefold() for texts in sides}
    is_header = spec.header is None and first_pair <= {opening, *LAYOUTS[opening].answers}
    return not (is_header or any(map(holds_turns, chain(*sides))))


def _first_rows(spec: CorpusSpec) -> Chunk:
    return next(filter(len, locate(spec).as_read()))
