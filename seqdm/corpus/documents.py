"""Group lines into documents, join them into paragraphs, and give each pair its context."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.characters import SYLLABIC
from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.errors import SeqdmError
from seqdm.hashing import hash_texts
from seqdm.options.prompts import CONTEXT
from seqdm.options.spec import CorpusSpec, lines_key
from seqdm.ragged import Ragged, bytes_and_offsets, concatenated, from_offsets

_AROUND_ID = " \t\r\xa0\ufeff"  # files that were concatenated keep their byte-order marks
_LEAST_TO_DOUBT = 20  # lines


def with_documents(chunks: Iterable[Chunk], corpus: CorpusSpec) -> Iterator[Chunk]:
    """Turn the column of ids into `Chunk.documents`. Without one, all lines are one document."""
    if not corpus.documents:
        yield from (replace(chunk, documents=np.zeros(len(chunk), np.uint64)) for chunk in chunks)
        return
    for _, of_file in groupby(chunks, lambda chunk: chunk.file):
        yield from _with_ids(of_file, corpus)


def _with_ids(chunks: Iterable[Chunk], corpus: CorpusSpec) -> Iterator[Chunk]:
    """The chunks of one file, since each may number its documents afresh."""
    [key], order, last = corpus.document_ids, _Order(), np.zeros(1, np.uint64)
    lines = 0
    for chunk in chunks:
        ids = pc.utf8_trim(chunk.columns.pop(key), _AROUND_ID)
        has_id = ~is_blank(ids)
        has_text = ~np.all([is_blank(chunk.columns[side]) for side in corpus.langs], axis=0)
        if chunk.malformed is not None:
            has_text &= ~chunk.malformed
        if len(rows := np.flatnonzero(has_text & ~has_id)):
            raise SeqdmError(
                f"{chunk.place(rows[0])} has no document id in {corpus.documents}. Give every "
                "line with text the id of its document."
            )
        # A blank line without an id stays with the document before it.
        known = np.concatenate([last, hash_texts(ids)[has_id]])
        chunk.documents = known[has_id.cumsum()]
        order.note(chunk, np.flatnonzero(has_id)[known[1:] != known[:-1]])
        last, lines = known[-1:], lines + len(chunk)
        yield chunk
    order.check()
    if order.count == lines > _LEAST_TO_DOUBT and (corpus.join or corpus.context):
        warnings.warn(
            f"Every line has another id in {corpus.documents}, so `join` and `context` do nothing. "
            "Give the document's id alone, without the line's number.",
            stacklevel=2,
        )


class _Order:
    """Refuses a file in which a document's lines do not stand together."""

    def __init__(self) -> None:
        self._file_name = ""
        self._documents: list[np.ndarray] = []
        self._lines: list[np.ndarray] = []

    def note(self, chunk: Chunk, starts: np.ndarray) -> None:
        """`starts` has the rows at which another document begins."""
        self._file_name = chunk.file_name
        assert chunk.documents is not None
        self._documents.append(chunk.documents[starts])
        self._lines.append(chunk.lines[starts])

    @property
    def count(self) -> int:
        return sum(map(len, self._documents))

    def check(self) -> None:
        documents, lines = np.concatenate(self._documents), np.concatenate(self._lines)
        _, firsts, places = np.unique(documents, return_index=True, return_inverse=True)
        if len(again := np.flatnonzero(firsts[places] != np.arange(len(lines)))):
            raise SeqdmError(
                f"{self._file_name}, line {lines[again[0]]} goes back to the document that began "
                f"at line {lines[firsts[places[again[0]]]]}. Put each document's lines together "
                "and in their order, or give the two documents different ids."
            )


def places_in_runs(begins: np.ndarray) -> np.ndarray:
    """Each row's 0-based place in its run. `begins` is True where a run does, as at row 0."""
    rows = np.arange(len(begins))
    return rows - np.maximum.accumulate(np.where(begins, rows, 0))


def document_begins(documents: np.ndarray) -> np.ndarray:
    """True for the first row, and for each whose document is not that of the row before."""
    begins = np.ones(len(documents), bool)
    begins[1:] = documents[1:] != documents[:-1]
    return begins


# Stands between a pair's lines in the columns that keep those apart, for the checks.
LINE_END = "\x1e"
# Chinese and Japanese. Thai and its neighbours do have spaces between their sentences.
_UNSPACED = f"[{SYLLABIC}]"


def joined(chunks: Iterable[Chunk], corpus: CorpusSpec) -> Iterator[Chunk]:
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


def _starts_of_runs(lines: Chunk, corpus: CorpusSpec) -> np.ndarray:
    assert corpus.join and lines.documents is not None
    alone = np.any([is_blank(lines.columns[side]) for side in corpus.never_joined_blank], axis=0)
    begins = document_begins(lines.documents) | alone | np.roll(alone, 1)
    return np.flatnonzero(places_in_runs(begins) % corpus.join == 0)


def _as_pairs(lines: Chunk, starts: np.ndarray, corpus: CorpusSpec) -> Chunk:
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


def _check_extras(lines: Chunk, firsts: np.ndarray, corpus: CorpusSpec) -> None:
    """`firsts` has, for each line, the first line of its pair."""
    for key, name in corpus.extras.items():
        values = lines.columns[key]
        if (row := pc.index(pc.not_equal(values, values.take(firsts)), True).as_py()) >= 0:
            raise SeqdmError(
                f"{lines.place(row)} differs in {name!r} from line {lines.lines[firsts[row]]}, "
                "with which `join` makes it one pair. Give a document's lines one value there."
            )


# A long context is many times its chunk, so the chunk is passed on in parts of about this size.
_BYTES_AT_ONCE = 8 << 20


def with_context(chunks: Iterable[Chunk], corpus: CorpusSpec) -> Iterator[Chunk]:
    """Add the column of the prompt's {context}. Each file may number its documents afresh."""
    assert corpus.context is not None
    for _, stretch in groupby(chunks, lambda chunk: chunk.file if corpus.documents else 0):
        yield from _with_earlier(stretch, corpus.context)


def _with_earlier(chunks: Iterable[Chunk], count: int) -> Iterator[Chunk]:
    """A blank source is none of the `count`."""
    # The last sources so far, and their documents.
    earlier, their_documents = pa.array([], pa.large_string()), np.zeros(0, np.uint64)
    for chunk in chunks:
        assert chunk.documents is not None
        sources = pa.concat_arrays([earlier, chunk.columns["source"]])
        documents = np.concatenate([their_documents, chunk.documents])
        has_text = ~is_blank(sources)
        # Each row's context is the sources from `firsts` to `stops`, counting those with text.
        stops = has_text.cumsum() - has_text
        openings = np.arange(len(sources)) - places_in_runs(document_begins(documents))
        firsts = np.maximum(stops - count, stops[openings])
        data, offsets = bytes_and_offsets(concatenated(sources.filter(has_text), " "))
        starts, ends = (offsets[rows[len(earlier) :]] for rows in (firsts, stops))
        yield from _in_parts(chunk, data, starts, np.maximum(ends - starts - 1, 0))
        if len(sources):
            kept = np.flatnonzero(has_text[openings[-1] :])[::-1][:count][::-1] + openings[-1]
            earlier, their_documents = sources.take(kept), documents[kept]


def _in_parts(
    chunk: Chunk, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> Iterator[Chunk]:
    """The chunk with these stretches of `data` as its contexts."""
    step = max(1, _BYTES_AT_ONCE * len(chunk) // max(int(sizes.sum()), _BYTES_AT_ONCE))
    for start in range(0, len(chunk) or 1, step):
        rows = slice(start, start + step)
        part, texts = chunk[rows], Ragged.gather(data, starts[rows], sizes[rows])
        part.columns[CONTEXT.key] = from_offsets(pa.large_string(), texts.values, texts.offsets)
        yield part
