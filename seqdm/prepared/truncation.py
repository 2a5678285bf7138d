"""How many tokens a side has room for, and which sides are cut to it."""

from seqdm.corpus.options import SIDES, SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.prepared.framing import Frame
from seqdm.prepared.options import Filters


def room_of(frame: Frame, filters: Filters) -> dict[str, int]:
    """How many stored tokens fit on each side."""
    room = {side: filters.limit(side) - frame.extra(side) for side in SIDES}
    for side in SIDES:
        if room[side] < 1:
            raise SeqdmError(
                f"Filters(max_length={filters.limit(side)}) leaves no room for text beside the "
                f"{side}'s {frame.extra(side)} special tokens. Raise it."
            )
    return room


def cuts(corpus: SplitCorpus, frame: Frame, filters: Filters) -> dict[str, int]:
    """The room of each side that is truncated. A source is, only if some of its text would stay."""
    training = corpus.split == "train"
    if not (filters.truncate if training else filters.truncate_eval_source and corpus.source_lang):
        return {}
    room = room_of(frame, filters)
    if training:
        return room if room["source"] > frame.prefix_tokens else {"target": room["target"]}
    if room["source"] <= frame.prefix_tokens:
        raise SeqdmError(
            f"Filters(max_length={filters.max_length}) leaves no room for a source beside the "
            f"{frame.prefix_tokens} tokens of its prompt. Raise it."
        )
    return {"source": room["source"]}
