"""Ask the user's function which pairs to keep. Its answer is never stored, so it is never stale."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import SeqdmError
from seqdm.filters.rule import Rule
from seqdm.findings.examination import Inspector
from seqdm.hashing import digest_array
from seqdm.options.validation import resolve


class Keep(Rule):
    reason, option = "keep", "keep"
    remedy = "Check the function in Filters(keep=...)."

    def key(self) -> list[str]:
        return list(map(digest_array, self._wanted))

    def drops(self, at: int, block: slice) -> np.ndarray:
        return ~self._wanted[at][block]

    @cached_property
    def _wanted(self) -> list[np.ndarray]:
        keep = resolve(self.filters.keep, "keep")
        return [_kept_by(keep, examined) for examined in self.examined]


def _kept_by(keep: Callable[..., Any], examined: Inspector) -> np.ndarray:
    corpus, masks, start = examined.corpus, [], 0
    for chunk in examined.chunks():
        table = pa.table({side: chunk.columns[side] for side in corpus.store.sides})
        for at, name in enumerate(corpus.spec.extras.values()):
            table = table.append_column(name, [corpus.store.extras[start : start + len(table), at]])
        masks.append(_ask(keep, table, corpus, start))
        start += len(table)
    return np.concatenate(masks)


def _ask(
    keep: Callable[..., Any], table: pa.Table, corpus: EncodedCorpus, start: int
) -> np.ndarray:
    try:
        mask = np.asarray(keep(table))
    except Exception as error:
        # Narrow it down to a pair that fails by itself.
        if half := len(table) // 2:
            _ask(keep, table[:half], corpus, start)
            _ask(keep, table[half:], corpus, start + half)
        place = corpus.place(start)
        place = f"the {len(table):,} pairs from {place}" if len(table) > 1 else place
        hint = " Monolingual text has the column `target` alone." if corpus.spec.lang else ""
        raise SeqdmError(f"Filters' keep fails on {place}: {error!r}. Mend it.{hint}") from error
    if mask.shape != (len(table),) or mask.dtype != bool:
        raise SeqdmError(
            f"Filters' keep must give True or False for each of the {len(table):,} pairs from "
            f"{corpus.place(start)}, and gave {mask.dtype} of shape {mask.shape}."
        )
    return mask
