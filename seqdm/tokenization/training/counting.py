"""Rank a corpus's words or characters by falling frequency, and then by their spelling."""

import sys
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import normalizers

from seqdm.tokenization.options import Tokenization

# Unicode's White_Space, at which `tokenizers` splits.
_WHITESPACE = r"[\t-\r\x85\pZ]"
_MERGE_FROM = 1 << 20


def rank_words(columns: Iterable[pa.Array], options: Tokenization) -> list[str]:
    counted: list[pa.Table] = []
    for texts in columns:
        words = pc.split_pattern(_normalized(texts, options), options.delimiter or " ").values
        counted.append(pa.Table.from_struct_array(pc.value_counts(words)))
        if sum(map(len, counted[1:])) > max(len(counted[0]), _MERGE_FROM):
            counted = [_summed(pa.concat_tables(counted))]
    table = _summed(pa.concat_tables(counted))
    if not options.delimiter:  # the rarer kinds of space are looked for in distinct words alone
        parts = pc.split_pattern_regex(table["values"].combine_chunks(), _WHITESPACE)
        counts = table["counts"].take(pc.list_parent_indices(parts))
        table = _summed(pa.table({"values": parts.values, "counts": counts}))
    table = table.filter((pc.field("counts") >= options.min_frequency) & (pc.field("values") != ""))
    ranked = table.sort_by([("counts", "descending"), ("values", "ascending")])
    return ranked["values"][: options.vocab_size].to_pylist()


def rank_characters(columns: Iterable[pa.Array], options: Tokenization) -> list[str]:
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    for texts in columns:
        text = "".join(_normalized(texts, options).to_pylist())
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
        counts[: len(found)] += found
    frequent = np.flatnonzero(counts >= options.min_frequency)
    return [chr(point) for point in frequent[np.argsort(-counts[frequent], kind="stable")]]


def _normalized(texts: pa.Array, options: Tokenization) -> pa.Array:
    if not options.normalize:
        return texts
    normalize = getattr(normalizers, options.normalize)().normalize_str
    return pa.array(map(normalize, texts.to_pylist()), pa.large_string())


def _summed(table: pa.Table) -> pa.Table:
    totals = table.group_by("values", use_threads=False).aggregate([("counts", "sum")])
    return pa.table({"values": totals["values"], "counts": totals["counts_sum"]})
