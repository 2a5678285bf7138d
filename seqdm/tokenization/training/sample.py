"""Draw a bounded, repeatable sample from a whole corpus in one pass."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.hashing import scramble
from seqdm.tokenization.scripts import beyond_latin

# BPE training is quadratic in a word's length, so one huge line could stall it.
_MAX_CHARACTERS = 10_000
# Runs of the scripts that are written without spaces, longer than their words are once segmented.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー]{6,}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]{14,}"
)
_MEASURED_ROWS = 5000


def sample_pairs(chunks: Iterable[Chunk], sides: list[str], max_bytes: int) -> pa.Table:
    """The pairs with the lowest scrambled numbers that fit, however the corpus is chunked."""
    pieces: list[pa.Table] = []
    threshold, seen, held = np.uint64(2**64 - 1), 0, 0
    for chunk in chunks:
        priority = scramble(np.arange(seen, seen + len(chunk)))
        seen += len(chunk)
        rows = np.flatnonzero(priority <= threshold)
        texts = {side: _clipped(chunk.columns[side].take(rows)) for side in sides}
        size = sum(pc.binary_length(column).to_numpy() + 1 for column in texts.values())
        pieces.append(pa.table({**texts, "priority": priority[rows], "size": size}))
        held += int(np.sum(size))
        if held > 2 * max_bytes:
            pieces, held = [_fitting(pieces, max_bytes)], max_bytes
            threshold = np.uint64(pc.max(pieces[0]["priority"]).as_py())
    return _fitting(pieces, max_bytes).select(sides)


def unspaced_bytes(texts: pa.ChunkedArray) -> float:
    """How many bytes lie in long runs without spaces, estimated from a sample of the texts."""
    some = texts[:: len(texts) // _MEASURED_ROWS + 1]
    searched = beyond_latin(some)
    rest = pc.replace_substring_regex(searched, _UNSPACED, "")
    removed = pc.subtract(pc.binary_length(searched), pc.binary_length(rest))
    return pc.sum(removed, min_count=0).as_py() / len(some) * len(texts)


def thinned(texts: pa.ChunkedArray, share: float) -> pa.ChunkedArray:
    return texts.filter(scramble(np.arange(len(texts)), 1) < share * 2.0**64)


def _clipped(texts: pa.Array) -> pa.Array:
    if (pc.max(pc.binary_length(texts)).as_py() or 0) <= _MAX_CHARACTERS:
        return texts
    return pc.utf8_slice_codeunits(texts, 0, _MAX_CHARACTERS)


def _fitting(pieces: list[pa.Table], max_bytes: int) -> pa.Table:
    """The pairs of lowest priority up to the one that passes the limit, in corpus order."""
    table = pa.concat_tables(pieces)
    order = np.argsort(table["priority"].to_numpy())
    count = np.searchsorted(np.cumsum(table["size"].to_numpy()[order]), max_bytes) + 1
    keep = np.zeros(len(table), bool)
    keep[order[:count]] = True
    return table.filter(keep)
