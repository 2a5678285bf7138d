"""Ask the user's function which pairs to keep. Its answer is never stored, so it is never stale."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.errors import SeqdmError
from seqdm.functions import Function, resolve
from seqdm.prepared.checks.examination import Examination
from seqdm.prepared.corpus import PreparedCorpus

_DECODED_ROWS = 20_000


def kept_by(function: Function, examined: Examination) -> np.ndarray:
    keep, corpus, masks, start = resolve(function, "keep"), examined.corpus, [], 0
    for table in _tables(examined):
        for at, name in enumerate(corpus.options.extras.values()):
            table = table.append_column(name, [corpus.store.extras[start : start + len(table), at]])
        masks.append(_ask(keep, table, corpus, start))
        start += len(table)
    return np.concatenate(masks)


def _tables(examined: Examination) -> Iterator[pa.Table]:
    sides, text = examined.corpus.store.sides, examined.text
    if text.readers:
        chunks = (chunk for chunk in text.chunks() if len(chunk))
        yield from (pa.table({side: chunk.columns[side] for side in sides}) for chunk in chunks)
        return
    pairs = examined.pairs(np.arange(len(examined.corpus)))
    while some := list(islice(pairs, _DECODED_ROWS)):
        yield pa.table(
            [pa.array(texts, pa.large_string()) for texts in zip(*some, strict=True)], sides
        )


def _ask(
    keep: Callable[..., Any], table: pa.Table, corpus: PreparedCorpus, start: int
) -> np.ndarray:
    try:
        mask = np.asarray(keep(table))
    except Exception as error:
        # Narrow it down to a pair that fails by itself.
        if half := len(table) // 2:
            _ask(keep, table[:half], corpus, start)
            _ask(keep, table[half:], corpus, start + half)
        place = f"the {len(table):,} pairs from " * (len(table) > 1) + corpus.place(start)
        raise SeqdmError(f"Filters' keep fails on {place}: {error!r}. Mend it.") from error
    if mask.shape != (len(table),) or mask.dtype != bool:
        raise SeqdmError(
            f"Filters' keep must give True or False for each of the {len(table):,} pairs from "
            f"{corpus.place(start)}, and gave {mask.dtype} of shape {mask.shape}."
        )
    return mask
