"""Find a delimited table's header and columns from its first rows, or stop where in doubt."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from seqdm.corpus.columns import (
    SIDE_ALIASES,
    choose_columns,
    column_error,
    find_column,
    looks_like_id,
    requested_columns,
)
from seqdm.errors import SeqdmError
from seqdm.options.languages import is_common_language, language_of, same_language
from seqdm.options.spec import CorpusSpec, OneSide

Row = list[str]
Head = dict[int, Row]  # the first rows that are not blank, by line
OR_WHOLE_LINES = ", or name the file .txt if each line is one text"
_OR_NO_HEADER = ", or set Corpus(header=False) if every row is text"


class QuotedHeaderError(SeqdmError):
    """A table that is read without quoting has its columns' names in quotes."""


@dataclass(frozen=True)
class TableLayout:
    """Where a delimited table has its texts."""

    positions: dict[str, int]  # of the columns that are read, by their keys in a Chunk
    width: int  # the cells in a good row
    header_line: int  # 0 without a header


def find_layout(head: Head, path: Path, spec: CorpusSpec) -> TableLayout:
    """Take the columns by a header's names, or else by the user's numbers, or else in order."""
    if not head:
        raise SeqdmError(f"{path} holds only blank lines. Point at a file that holds text.")
    requested = requested_columns(spec)
    by_name = [key for key, column in requested.items() if not isinstance(column, int)]
    may_have_names = by_name and spec.header is not False
    if may_have_names and (layout := _layout_under_header(head, by_name, path, spec)):
        return layout

    # The table is as wide as most of its rows. Other rows above it are titles.
    counts = Counter(map(len, head.values()))
    width = max(counts, key=lambda cells: (counts[cells], cells == len(spec.langs)))
    first_line = next(line for line, row in head.items() if len(row) == width)
    first, *below = (row for row in head.values() if len(row) == width)
    has_header = _is_pandas_header(first, below) if spec.header is None else spec.header

    if all(column is None for column in requested.values()):
        positions = _positions_in_order(head, first_line, path, spec)
    else:
        positions = choose_columns(first, spec, str(path))
        if by_name:
            raise column_error(f"{path} is read without a header, so no name counts", first)
        if spec.header is None and not has_header:
            has_header = _is_header_of_labels(first, below, positions, path, spec)
    return TableLayout(positions, width, first_line if has_header else 0)


def _layout_under_header(
    head: Head, keys: list[str], path: Path, spec: CorpusSpec
) -> TableLayout | None:
    """Return the layout under the first row that names all these columns, if there is one."""
    rows = list(head.values())
    for index, (line, row) in enumerate(head.items()):
        above = [other for other in rows[:index] if len(other) == len(row)]
        has_full_row_above = any(all(map(str.strip, other)) for other in above)
        # Further down, or in a list of single words, "Deutsch" is a word like any other.
        may_be_word = len(row) == 1 and not (index == 0 and _is_column_of_sentences(rows, spec))
        exact = has_full_row_above or may_be_word
        if not _names_all(row, keys, spec, exact=exact):
            unquoted = [cell.strip('"') for cell in row]
            if unquoted != row and _names_all(unquoted, keys, spec, exact=exact):
                raise QuotedHeaderError(
                    f"{path}, line {line} is a header in quotes, but its cells are read "
                    "literally. Set Corpus(quoting=True)."
                )
            continue
        for other in above:
            if any(find_column(other, key, spec) for key in keys):  # a header that lacks a column
                choose_columns(other, spec, str(path))
        if has_full_row_above:
            problem = f"{path}, line {line} looks like a header, but full rows stand above it"
            raise column_error(problem, row, f" and remove those rows{_OR_NO_HEADER}")

        next_row = next((other for other in rows[index + 1 :] if len(other) == len(row)), [])
        positions = choose_columns(row, spec, str(path), next_row)
        if next_row and not spec.header:
            first_texts = [next_row[positions[key]] for key in requested_columns(spec)]
            _check_not_language_cells(row, first_texts, path)
        return TableLayout(positions, len(row), line)
    return None


def _names_all(row: Row, keys: list[str], spec: CorpusSpec, *, exact: bool) -> bool:
    return all(find_column(row, key, spec, exact=exact) for key in keys)


def _check_not_language_cells(header: Row, first_texts: Row, path: Path) -> None:
    """Refuse a supposed header that is the first of many rows like `de, en, Hund, dog`."""
    repeats_header = any(text in header for text in first_texts)
    if len(header) > len(first_texts) and repeats_header and all(map(language_of, first_texts)):
        raise column_error(f"{path} has a language's name in every row, and no header", header)


def _is_column_of_sentences(rows: list[Row], spec: CorpusSpec) -> bool:
    """Return True if one language's table has a single column, and is no list of words."""
    is_one_language = isinstance(spec, OneSide) or bool(spec.lang)
    is_one_column = all(len(row) == 1 for row in rows)
    return is_one_language and is_one_column and any(" " in row[0].strip() for row in rows[1:])


def _is_pandas_header(first: Row, below: list[Row]) -> bool:
    """Return True for the header `0,1` that pandas writes above text columns without names."""
    cells = first[1:] if first[0] == "" else first  # the index column has no name
    counts_up = len(cells) > 1 and cells == list(map(str, range(len(cells))))
    return counts_up and bool(below) and all(_has_letters("".join(row)) for row in below[:5])


def _is_header_of_labels(
    first: Row, below: list[Row], positions: dict[str, int], path: Path, spec: CorpusSpec
) -> bool:
    """Return True if the first row is a header, in a table whose columns are chosen by number."""
    cells = [first[positions[side]] for side in spec.langs]
    if not _is_word_list_pair(cells) and all(_is_label(cell, spec) for cell in cells):
        return True
    for name, *values in zip(first, *below, strict=True):
        is_word = name.strip() and not looks_like_id(name)
        if is_word and values and all(map(looks_like_id, values)):
            problem = f"{path} has {name[:40]!r} above a column of numbers, as a header would"
            raise SeqdmError(f"{problem}. Set Corpus(header=True), or False if that row is a pair.")
    return False


def _positions_in_order(
    head: Head, first_line: int, path: Path, spec: CorpusSpec
) -> dict[str, int]:
    """Give the sides the columns from the left, if nothing in the table speaks against that."""
    first = head[first_line]
    sides, langs = list(spec.langs), list(spec.langs.values())
    if spec.by_language:
        remedy = ". For a pair of columns and its reverse, set Corpus(both_directions=True)"
        raise column_error(f"{path} has no header that names {langs}", first, remedy)
    is_source_of_pairs = sides == ["source"] and len(first) == 2
    if len(first) != len(sides) and not is_source_of_pairs:
        wanted = [spec.lang] if spec.lang else sides
        problem = f"{path} has {len(first)} columns and no header that names {wanted}"
        raise column_error(problem, first)
    if _is_column_of_sentences(list(head.values()), spec) and _is_label(first[0], spec):
        raise column_error(f"{path} has no column {langs[0]!r}", first, _OR_NO_HEADER)
    if _casts_doubt_on_order(first, spec):
        raise column_error(f"{path} has no header that names {langs}", first, _OR_NO_HEADER)
    if is_source_of_pairs:
        _check_first_column([row for line, row in head.items() if line >= first_line], path, spec)
    return {side: position for position, side in enumerate(sides)}


def _casts_doubt_on_order(first: Row, spec: CorpusSpec) -> bool:
    """Return True if the first row names languages or sides, though not the wanted ones."""
    if spec.header is False or len(first) == 1:
        return False
    langs = list(spec.langs.values())
    if spec.header:
        return any(
            is_common_language(cell) and language_of(lang) and not same_language(cell, lang)
            for cell, lang in zip(first, langs, strict=False)
        )
    if any(cell.strip().casefold() == lang.casefold() for cell in first for lang in langs):
        return True
    if _is_word_list_pair(first):
        return False
    return (
        all(map(is_common_language, first))
        or all(_is_side_label(cell, spec) for cell in first)
        or any(same_language(cell, lang) for cell in first for lang in langs)
    )


def _check_first_column(rows: list[Row], path: Path, spec: CorpusSpec) -> None:
    """Refuse to take the first of two columns for the source if it is ids or half sentences."""
    body = rows[1:] or rows
    if all(looks_like_id(row[0]) for row in body):
        raise column_error(f"{path} has numbers in its first column", rows[0])
    if not spec.delimiter and any(len(row) != 2 or row[1].startswith(" ") for row in rows):
        raise column_error(f"{path} may be whole sentences, and no table", rows[0], OR_WHOLE_LINES)


def _is_word_list_pair(cells: Row) -> bool:
    """Return True for one language's name on both sides, as in `Deutsch, German`."""
    return any(same_language(left, right) for left, right in pairwise(cells))


def _is_label(cell: str, spec: CorpusSpec) -> bool:
    """Return True if a cell only names a side or one of the languages, as `Source (en-US)` does."""
    sides = "|".join(alias for aliases in SIDE_ALIASES.values() for alias in aliases)
    filler = rf"\b({sides}|text|sentence|translation)\b|[()\[\]]"
    rest = re.sub(filler, " ", cell, flags=re.IGNORECASE).strip(" _-:")
    if not rest:
        return _has_letters(cell)
    langs = filter(None, (spec.source_lang, spec.target_lang))
    return any(rest.casefold() == lang.casefold() or same_language(rest, lang) for lang in langs)


def _is_side_label(cell: str, spec: CorpusSpec) -> bool:
    return _is_label(cell, spec) and bool(re.match(r"\s*(source|target)\b", cell, re.IGNORECASE))


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))
