"""How a run's updates are planned. A resumed run keeps its recipe on any hardware."""

from collections.abc import Callable
from typing import NamedTuple

from seqdm.planning.grouping import Grouping, by_strata
from seqdm.planning.growth import CorpusSize, Draw, draw_samples
from seqdm.planning.windows import count_windows

# Checkpoints hold the version. If any order ever changes, raise it, and give the old rules to a
# release's file in checkpoint/. A plain epoch has no windows, so fewer changes concern it.
PLAIN_VERSION, WINDOWS_VERSION = 2, 3


class Recipe(NamedTuple):
    tokens: int  # the budget of a planned batch
    version: int = PLAIN_VERSION
    # The rules of that version.
    group: Grouping = by_strata
    count_windows: Callable[[int, float, bool], int] = count_windows
    draw_samples: Callable[[list[CorpusSize], bool], list[Draw]] = draw_samples
    heaviest_of_all_windows: bool = True  # whether `heaviest_first` looks beyond the first window
