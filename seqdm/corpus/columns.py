"""Decide which of a table's columns hold the text. docs/data.md states the rule."""

import re
from collections.abc import Sequence

from seqdm.corpus import stated_direction
from seqdm.errors import SeqdmError
from seqdm.options.corpus import SIDES
from seqdm.options.languages import same_language
from seqdm.options.spec import CorpusSpec, OneSide

_ALIASES = {"source": ("source", "src"), "target": ("target", "tgt", "trg")}
_ENDINGS = ("", "text", "sentence", "segment")  # after an alias, as in `Source RawCorpus`
_LONE_TEXT = ("text", "sentence")
ROW_ID = "id"  # the key in a Chunk of the ids by which a table for one side is checked
# Indonesian and Norwegian, but far more often the rows' numbers.
_NUMBERING = ("id", "no")
MOST_COLUMNS = 10_000


class ColumnError(SeqdmError):
    """A table's columns do not tell where the text is."""


def chosen_columns(corpus: CorpusSpec) -> dict[str, str | int | None]:
    """For each side and factor, the column that the user gave, if any."""
    return {side: getattr(corpus, f"{side}_column") for side in corpus.langs} | corpus.named


def takes_numbers(key: str) -> bool:
    """Whether a number in that column is read as its digits."""
    is_id = key == ROW_ID or key.endswith(".document")
    return is_id or ".column." in key or key in stated_direction.STATED


def find_column(
    names: Sequence[str], key: str, corpus: CorpusSpec, *, exact: bool = False
) -> list[int]:
    """The best-named columns for a side or factor. If `exact`, no language's other names count."""
    chosen = chosen_columns(corpus)[key]
    if isinstance(chosen, int):
        return [chosen] if 0 <= chosen < len(names) else []
    folded = [name.strip().casefold() for name in names]

    def spelled(wanted: str) -> list[int]:
        return [at for at, name in enumerate(folded) if name == wanted.strip().casefold()]

    if chosen is not None:
        return spelled(chosen)
    lang, numbering = corpus.langs[key], [at for name in _NUMBERING for at in spelled(name)]
    if found := sorted(set(spelled(lang)) - set(numbering)) or spelled(f"translation.{lang}"):
        return found
    meant = [
        at
        for at, name in enumerate(folded)
        if not exact and same_language(name.removeprefix("translation."), lang)
    ]
    ranked = [[at for at in meant if at not in numbering], meant, spelled(lang)]
    if not corpus.by_language:
        # The column `target` may be in any language.
        ranked.append([] if corpus.lang else _called_as_side(folded, key))
        ranked += map(spelled, _LONE_TEXT if len(corpus.langs) == 1 else ())
    return next(filter(None, ranked), [])


def _called_as_side(names: Sequence[str], side: str) -> list[int]:
    """The columns with a name such as `source` or `src_text`.

    An ending that both sides have goes first, since a lone `source` may say where a pair is from.
    """
    bare = [re.sub(r"(?<=\w)[ _-](?=\w)", "", name.strip().casefold()) for name in names]

    def called(side: str, ending: str) -> list[int]:
        wanted = next((one + ending for one in _ALIASES[side] if one + ending in bare), None)
        return [at for at, name in enumerate(bare) if name == wanted]

    endings = sorted(_ENDINGS, key=lambda ending: not all(called(one, ending) for one in SIDES))
    return next(filter(None, (called(side, ending) for ending in endings)), [])


def choose_columns(
    names: Sequence[str], corpus: CorpusSpec, place: str, first: Sequence[object] = ()
) -> dict[str, int]:
    """The place of each column that is read. `first` holds the values of the first row."""
    columns: dict[str, int] = {}
    for key, chosen in chosen_columns(corpus).items():
        found, wanted = find_column(names, key, corpus), chosen or corpus.langs.get(key)
        taken = key in SIDES and set(found) & set(columns.values())
        if len(found) != 1 or taken:
            problem = "has ambiguous columns for" if found else "has no column"
            if key in corpus.prompt_columns:
                raise ColumnError(
                    f"{place} {problem} {wanted!r}, which the prompt has in braces. Its columns "
                    f"are {list(names[:50])}. Correct the field, or double its braces."
                )
            if corpus.messages and key == "target":
                raise ColumnError(
                    f"{place} {problem} {wanted!r}. Its columns are {list(names[:50])}. Name the "
                    "one with the conversations in Corpus(messages=...)."
                )
            if key in corpus.document_ids:
                raise ColumnError(
                    f"{place} {problem} {wanted!r}. Its columns are {list(names[:50])}. For a "
                    "table, Corpus(documents=...) names one of them."
                )
            raise column_error(f"{place} {problem} {wanted!r}", names)
        [columns[key]] = found
        if first:
            check_numbering(key, names[found[0]], first[found[0]], corpus, place, names)
    if isinstance(corpus, OneSide) or corpus.lang:
        [side] = corpus.langs
        columns |= _telling_columns(names, corpus, side, columns[side])
    if goes_by_side(names, corpus):
        columns |= stated_direction.stating_columns(names)
    return columns


def _telling_columns(
    names: Sequence[str], corpus: CorpusSpec, side: str, text: int
) -> dict[str, int]:
    """The columns that give each row's id and language, in a table with one `text` for a side."""
    folded = [name.strip().casefold() for name in names]
    if chosen_columns(corpus)[side] is not None or folded[text] not in _LONE_TEXT:
        return {}
    keys = dict.fromkeys(("iso_639_3", "lang", "language"), f"direction.{side}")
    keys["id"] = ROW_ID
    return {keys[name]: at for at, name in enumerate(folded) if name in keys}


def goes_by_side(names: Sequence[str], corpus: CorpusSpec) -> bool:
    """Whether a side is found only by being called `source` or `target`, whatever its language."""
    return corpus.source_lang is not None and any(
        at in _called_as_side(names, side)
        for side in corpus.langs
        if chosen_columns(corpus)[side] is None
        for at in find_column(names, side, corpus)
    )


def is_label(cell: str, corpus: CorpusSpec) -> bool:
    """Whether a cell only names a side or one of the languages, as `Source (en-US)` does."""
    sides = "|".join(name for names in _ALIASES.values() for name in names)
    rest = re.sub(rf"\b({sides}|text|sentence|translation)\b|[()\[\]]", " ", cell, flags=re.I)
    langs = [lang for lang in (corpus.source_lang, corpus.target_lang) if lang]
    if not (rest := rest.strip(" _-:")):
        return any(map(str.isalpha, cell))
    return any(rest.casefold() == lang.casefold() or same_language(rest, lang) for lang in langs)


def check_numbering(
    key: str, name: str, first: object, corpus: CorpusSpec, place: str, names: Sequence[str]
) -> None:
    """Refuse a guessed column that holds row numbers. `first` is its first value."""
    guessed = chosen_columns(corpus)[key] is None
    if guessed and name.strip().casefold() in _NUMBERING and is_numbering(str(first)):
        raise column_error(f"{place} has numbers and not text in {name!r}", names)


def is_numbering(cell: str) -> bool:
    """Whether a cell is an id such as `7`, `s12` or `doc-3`."""
    return len(cell.split()) == 1 and cell.isascii() and any(map(str.isdigit, cell))


def column_error(problem: str, names: Sequence[str], remedy: str = "") -> ColumnError:
    return ColumnError(
        f"{problem}. Its columns are {[name[:60] for name in names[:50]]}. Choose by name or by "
        f"0-based number with Corpus(source_column=..., target_column=...){remedy}."
    )
