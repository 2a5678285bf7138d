"""Find a delimited table's header and columns from its first rows, or stop where in doubt."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from seqdm.corpus.columns import (
    choose_columns,
    chosen_columns,
    column_error,
    find_column,
    is_label,
    is_numbering,
)
from seqdm.errors import SeqdmError
from seqdm.options.languages import is_common_language, language_of, same_language
from seqdm.options.spec import CorpusSpec, OneSide

Head = dict[int, list[str]]  # the first rows that are not blank, by line
_NO_HEADER = ", or set Corpus(header=False) if every row is text"


@dataclass(frozen=True)
class Columns:
    positions: dict[str, int]
    width: int
    header_line: int  # 0 without a header


def find_columns(head: Head, path: Path, corpus: CorpusSpec) -> Columns:
    if not head:
        raise SeqdmError(f"{path} holds only blank lines. Point at a file that holds text.")
    chosen = chosen_columns(corpus)
    named = [key for key, column in chosen.items() if not isinstance(column, int)]
    if corpus.header is not False and named and (found := _named(head, named, path, corpus)):
        return found

    sides = list(corpus.langs)
    widths = Counter(map(len, head.values()))
    width = max(widths, key=lambda cells: (widths[cells], cells == len(sides)))
    line, first = next(item for item in head.items() if len(item[1]) == width)
    below = [row for at, row in head.items() if at > line and len(row) == width]
    has_header = corpus.header or (corpus.header is None and _is_numbered(first, below))
    if any(column is not None for column in chosen.values()):
        positions = choose_columns(first, corpus, str(path))
        if named:
            raise column_error(f"{path} is read without a header, so no name counts", first)
        if (
            corpus.header is None
            and not has_header
            and _is_header(first, below, positions, path, corpus)
        ):
            return Columns(positions, width, line)
    elif corpus.by_language:
        remedy = ". For a pair of columns and its reverse, set Corpus(both_directions=True)"
        langs = list(corpus.langs.values())
        raise column_error(f"{path} has no header that names {langs}", first, remedy)
    elif width == len(sides) or (sides == ["source"] and width == 2):
        positions = {side: at for at, side in enumerate(sides)}
        if _heads_sentences(list(head.values()), corpus) and is_label(first[0], corpus):
            raise column_error(
                f"{path} has no column {corpus.langs[sides[0]]!r}", first, _NO_HEADER
            )
        _check_unnamed(first, path, corpus)
        if width > len(sides):
            _check_first_column([row for at, row in head.items() if at >= line], path, corpus)
    else:
        wanted = [corpus.lang] if corpus.lang else sides
        raise column_error(f"{path} has {width} columns and no header that names {wanted}", first)
    return Columns(positions, width, line if has_header else 0)


def _named(head: Head, named: list[str], path: Path, corpus: CorpusSpec) -> Columns | None:
    """The columns as the first row that names them all has them, if there is such a row."""
    lines, rows = list(head), list(head.values())
    for at, row in enumerate(rows):
        full_above = any(
            len(other) == len(row) and all(map(str.strip, other)) for other in rows[:at]
        )
        # Further down, "Deutsch" is a word like any other.
        exact = full_above or (len(row) == 1 and not (at == 0 and _heads_sentences(rows, corpus)))
        if not all(find_column(row, key, corpus, exact=exact) for key in named):
            unquoted = [cell.strip('"') for cell in row]
            if unquoted != row and all(
                find_column(unquoted, key, corpus, exact=exact) for key in named
            ):
                raise SeqdmError(
                    f"{path}, line {lines[at]} is a header in quotes, but its cells are read "
                    "literally. Set Corpus(quoting=True)."
                )
            continue
        if full_above:
            problem = f"{path}, line {lines[at]} looks like a header, but full rows stand above it"
            raise column_error(problem, row, f" and remove those rows{_NO_HEADER}")
        below = next((other for other in rows[at + 1 :] if len(other) == len(row)), [])
        positions = choose_columns(row, corpus, str(path), below)
        texts = [positions[key] for key in chosen_columns(corpus)]
        labels = [below[column] for column in texts if below]
        if len(row) > len(texts) and labels and not corpus.header and _are_labels(labels, row):
            raise column_error(f"{path} has a language's name in every row, and no header", row)
        return Columns(positions, len(row), lines[at])
    return None


def _heads_sentences(rows: list[list[str]], corpus: CorpusSpec) -> bool:
    """Whether one language's table has a single column, and is no list of words."""
    is_one_language = isinstance(corpus, OneSide) or bool(corpus.lang)
    is_column = all(len(row) == 1 for row in rows)
    return is_one_language and is_column and any(" " in row[0].strip() for row in rows[1:])


def _is_header(
    first: list[str],
    below: list[list[str]],
    chosen: dict[str, int],
    path: Path,
    corpus: CorpusSpec,
) -> bool:
    """Whether the first row is a header, in a table whose columns are chosen by their numbers."""
    cells = [first[chosen[side]] for side in corpus.langs]
    # One language's name on both sides is a pair of a word list.
    is_pair = any(same_language(*two) for two in pairwise(cells))
    if not is_pair and all(is_label(cell, corpus) for cell in cells):
        return True
    for name, *values in zip(first, *below, strict=True):
        if name.strip() and not is_numbering(name) and values and all(map(is_numbering, values)):
            problem = f"{path} has {name[:40]!r} above a column of numbers, as a header would"
            raise SeqdmError(f"{problem}. Set Corpus(header=True), or False if that row is a pair.")
    return False


def _is_numbered(first: list[str], below: list[list[str]]) -> bool:
    """Whether it is the header `0,1` that pandas writes for columns of text without names."""
    cells = first[1:] if first[0] == "" else first
    is_count = len(cells) > 1 and cells == list(map(str, range(len(cells))))
    return (
        is_count and bool(below) and all(any(map(str.isalpha, "".join(row))) for row in below[:5])
    )


def _are_labels(cells: list[str], header: list[str]) -> bool:
    return any(cell in header for cell in cells) and all(map(language_of, cells))


def _check_unnamed(first: list[str], path: Path, corpus: CorpusSpec) -> None:
    """Columns are taken in order only if the first row says nothing against that."""
    if corpus.header is False or len(first) == 1:
        return
    langs = list(corpus.langs.values())
    if corpus.header:
        doubt = any(
            is_common_language(cell) and language_of(lang) and not same_language(cell, lang)
            for cell, lang in zip(first, langs, strict=False)
        )
    elif any(cell.strip().casefold() == lang.casefold() for cell in first for lang in langs):
        doubt = True
    else:
        # One language's name on both sides is a pair of a word list.
        doubt = not any(same_language(*cells) for cells in pairwise(first)) and (
            all(map(is_common_language, first))
            or all(_names_side(cell, corpus) for cell in first)
            or any(same_language(cell, lang) for cell in first for lang in langs)
        )
    if doubt:
        raise column_error(f"{path} has no header that names {langs}", first, _NO_HEADER)


def _names_side(cell: str, corpus: CorpusSpec) -> bool:
    """Whether it is a label such as `Source (en-US)`."""
    return is_label(cell, corpus) and bool(re.match(r"\s*(source|target)\b", cell, re.I))


def _check_first_column(rows: list[list[str]], path: Path, corpus: CorpusSpec) -> None:
    """A source alone is the first of two columns, unless that looks like ids or half a sentence."""
    body = rows[1:] or rows
    if all(is_numbering(row[0]) for row in body):
        raise column_error(f"{path} has numbers in its first column", rows[0])
    if not corpus.delimiter and any(len(row) != 2 or row[1].startswith(" ") for row in rows):
        remedy = ", or name the file .txt if each line is one text"
        raise column_error(f"{path} may be whole sentences, and no table", rows[0], remedy)
