"""Stretches in which the two sides are out of step, or unrelated."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from seqdm.corpus.documents import LINE_END
from seqdm.encode.store import Store
from seqdm.findings.alignment import Stretch, Survey, survey
from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding
from seqdm.options.corpus import SIDES
from seqdm.options.spec import lines_key
from seqdm.ragged import Ragged

FORMAT = 2  # raise it when the survey changes
_JOINED_AT_ONCE = 1 << 15  # pairs


def find(examined: Inspector, _: Sample) -> Iterator[Finding]:
    droppable = misaligned(examined)
    for stretch in survey_of(examined).stretches:
        start, stop, lag = stretch
        yield Finding(
            **_description(lag),
            examples=[(start + stop) // 2 + step for step in range(max(3, abs(lag or 0) + 1))],
            first=start,
            last=stop - 1,
            lag=lag,
            dropped_by="drop_misaligned" if stretch in droppable else None,
        )


def misaligned(examined: Inspector) -> list[Stretch]:
    """The stretches that may be dropped. One that spans the whole corpus may not."""
    whole = 0, len(examined.corpus)
    return [one for one in survey_of(examined).stretches if (one.start, one.stop) != whole]


def survey_of(examined: Inspector) -> Survey:
    store = examined.corpus.store
    # A held-out split's rows are not neighbours.
    if "numbers" in store or not examined.corpus.spec.sides_are_translations:
        return Survey([], None)

    def run() -> Survey:
        if examined.corpus.spec.join:
            return _survey_of_lines(store)
        sizes = (tuple(examined.sizes(side, block) for side in SIDES) for block in store.blocks())
        return survey(sizes, len(store))

    stretches, picture = examined.noted(["alignment", FORMAT], run)
    return Survey([Stretch(*one) for one in stretches], picture)


def _survey_of_lines(store: Store) -> Survey:
    """Joined pairs hide a shift of a line or two, so their lines are surveyed."""
    bounds = [*range(0, len(store), _JOINED_AT_ONCE), len(store)]
    blocks = list(pairwise(bounds))
    counts = np.concatenate([_lines(store, "source", *block).lengths for block in blocks])
    firsts, total = counts.cumsum() - counts, int(counts.sum())
    sizes = (tuple(_lines(store, side, *block).values for side in SIDES) for block in blocks)
    stretches, picture = survey(sizes, total)
    in_pairs = [
        Stretch(int(firsts.searchsorted(start, "right")) - 1, int(firsts.searchsorted(stop)), lag)
        for start, stop, lag in stretches
    ]
    return Survey(in_pairs, picture and picture | {"step": picture["step"] * len(store) / total})


def _lines(store: Store, side: str, start: int, stop: int) -> Ragged:
    """The bytes in each line of these joined pairs."""
    [texts] = store.text_columns([lines_key(side)], np.arange(start, stop)).values()
    lines = pc.split_pattern(texts, LINE_END)
    return Ragged(*map(np.asarray, (pc.binary_length(lines.flatten()), lines.value_lengths())))


def _description(lag: int | None) -> dict[str, Any]:
    if lag is None:
        return {
            "kind": "not_parallel",
            "what": "the sides' lengths are unrelated, so they seem not to be parallel.",
            "remedy": "If they are translations, check that the files belong together and are in "
            "the same order.",
        }
    lines = "1 line" if abs(lag) == 1 else f"{abs(lag)} lines"
    distance = f"{lines} further {'down' if lag > 0 else 'up'} (lag {lag})"
    return {
        "kind": "line_shift",
        "what": f"the sides are out of step, and each source's target stands {distance}.",
        "remedy": "Mend the files there, or set Filters(drop_misaligned=True) for training.",
    }
