"""Make one pair of each run of a document's lines."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.documents import document_begins, places_in_runs
from seqdm.corpus.split_corpus import SplitCorpus, lines_key
from seqdm.errors import SeqdmError
from seqdm.ragged import bytes_and_offsets, concatenated, from_offsets

# Stands between a pair's lines in the columns that keep those apart, for the checks.
LINE_END = "\x1e"
# Chinese and Japanese. Thai and its neighbours do have spaces between their sentences.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"


def joined(chunks: Iterable[Chunk], corpus: SplitCorpus) -> Iterator[Chunk]:
    """A pair has the number of its first line, and never spans two files."""
    for _, of_file in groupby(chunks, lambda chunk: chunk.file):
        waiting: list[Chunk] = []  # the last run so far, which the next chunk may go on with
        for chunk in of_file:
            lines = Chunk.concatenate([*waiting, chunk])
            starts = _starts_of_runs(lines, corpus)
            last = int(starts[-1]) if len(starts) else 0
            waiting = [replace(lines[last:], skipped=0)]
            yield _as_pairs(lines[:last], starts[:-1], corpus)
        yield _as_pairs(waiting[0], np.zeros(min(len(waiting[0]), 1), np.int64), corpus)


def _starts_of_runs(lines: Chunk, corpus: SplitCorpus) -> np.ndarray:
    assert corpus.join and lines.documents is not None
    alone = np.any([is_blank(lines.columns[side]) for side in corpus.never_joined_blank], axis=0)
    begins = document_begins(lines.documents) | alone | np.roll(alone, 1)
    return np.flatnonzero(places_in_runs(begins) % corpus.join == 0)


def _as_pairs(lines: Chunk, starts: np.ndarray, corpus: SplitCorpus) -> Chunk:
    """A column that is no text of a side, such as a prompt's, has its first line's value."""
    pairs, bounds = lines.take(starts), np.append(starts, len(lines))
    _check_extras(lines, np.repeat(starts, np.diff(bounds)), corpus)
    for key in [*corpus.langs, *corpus.further_targets]:
        has_factors = f"{key}.0" in corpus.factors  # whose words are told by their spaces
        join = partial(_between, " ") if has_factors else _as_paragraphs
        pairs.columns[key] = join(lines.columns[key], bounds)
        texts = pc.replace_substring(lines.columns[key], LINE_END, " ")
        pairs.columns[lines_key(key)] = _between(LINE_END, texts, bounds)
    for key in corpus.factors:
        pairs.columns[key] = _between(" ", lines.columns[key], bounds)
    if lines.lost_codes is not None and len(starts):
        pairs.lost_codes = np.add.reduceat(lines.lost_codes, starts, dtype=np.int64)
    return replace(pairs, skipped=lines.skipped)


def _between(separator: str, texts: pa.Array, bounds: np.ndarray) -> pa.Array:
    runs = pa.LargeListArray.from_arrays(bounds, texts)
    return pc.binary_join(runs, pa.scalar(separator, pa.large_string()))


def _as_paragraphs(texts: pa.Array, bounds: np.ndarray) -> pa.Array:
    """Two lines get a space between them, unless either is in a script that has none."""
    is_unspaced = _is_unspaced(texts)
    has_space = ~(is_unspaced | np.roll(is_unspaced, 1))
    has_space[bounds[:-1]] = False
    spaces = pc.if_else(pa.array(has_space), " ", "").cast(pa.large_string())
    data, offsets = bytes_and_offsets(concatenated(spaces, texts))
    return from_offsets(pa.large_string(), data, offsets[bounds])


def _is_unspaced(texts: pa.Array) -> np.ndarray:
    """A line may only quote a name in such a script, or may be split into words already."""
    found = np.array(pc.match_substring_regex(texts, _UNSPACED), bool)
    some = texts.filter(found)
    own, letters, gaps = (
        np.asarray(pc.count_substring_regex(some, pattern))
        for pattern in (_UNSPACED, r"\pL", f"{_UNSPACED} {_UNSPACED}")
    )
    found[found] = (3 * own > letters) & (own > 6 * gaps)
    return found


def _check_extras(lines: Chunk, firsts: np.ndarray, corpus: SplitCorpus) -> None:
    """`firsts` has, for each line, the first line of its pair."""
    for key, name in corpus.extras.items():
        values = lines.columns[key]
        if (row := pc.index(pc.not_equal(values, values.take(firsts)), True).as_py()) >= 0:
            raise SeqdmError(
                f"{lines.place(row)} differs in {name!r} from line {lines.lines[firsts[row]]}, "
                "with which `join` makes it one pair. Give a document's lines one value there."
            )
