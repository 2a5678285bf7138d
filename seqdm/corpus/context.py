"""Give each pair the sources that come before it in its document."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.documents import document_begins, places_in_runs
from seqdm.corpus.prompts import CONTEXT
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.ragged import Ragged, bytes_and_offsets, concatenated, from_offsets

# A long context is many times its chunk, so the chunk is passed on in parts of about this size.
_BYTES_AT_ONCE = 8 << 20


def with_context(chunks: Iterable[Chunk], corpus: SplitCorpus) -> Iterator[Chunk]:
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
