"""The report's view of many directions: their totals, their languages and their shares."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

Entry = dict[str, Any]  # one corpus in the report
_SUMMED = ("read", "kept", "truncated", "overlap", "skipped_rows", "pairs_per_epoch")
_EXAMPLES = 5
_LEAST_DIRECTIONS = 3  # for a picture


class Shares(NamedTuple):
    """Each direction's share of epoch 0's pairs."""

    sources: list[str]
    targets: list[str]
    of: dict[tuple[str, str], float]


class Language(NamedTuple):
    as_source: float  # its shares of epoch 0's pairs
    as_target: float
    mean_tokens: float
    unknown: float  # the share of its tokens


def shares_of(train: list[Entry]) -> Shares | None:
    pairs = Counter[tuple[str, str]]()
    for corpus in (corpus for corpus in train if "source" in corpus):
        pairs[corpus["source"]["lang"], corpus["target"]["lang"]] += corpus["pairs_per_epoch"]
    if len(pairs) < _LEAST_DIRECTIONS:
        return None
    sources, targets = (sorted(set(langs)) for langs in zip(*pairs, strict=True))
    total = pairs.total()
    return Shares(sources, targets, {key: count / total for key, count in pairs.items()})


def languages_of(train: list[Entry]) -> dict[str, Language]:
    sums: dict[str, Counter[str]] = defaultdict(Counter)
    for corpus in train:
        for side in (side for side in ("source", "target") if side in corpus):
            counts = {name: corpus[side][name] for name in ("tokens", "unknown")}
            counts |= {side: corpus["pairs_per_epoch"], "texts": corpus["kept"]}
            sums[corpus[side]["lang"]].update(counts)
    epoch = sum(corpus["pairs_per_epoch"] for corpus in train)
    return {
        lang: Language(
            one["source"] / epoch,
            one["target"] / epoch,
            one["tokens"] / one["texts"],
            one["unknown"] / one["tokens"],
        )
        for lang, one in sorted(sums.items())
    }


def summed_up(corpora: list[Entry]) -> Entry:
    """One entry that stands for a whole split."""
    total: Entry = {key: sum(one[key] for one in corpora) for key in _SUMMED if key in corpora[0]}
    dropped: dict[str, Entry] = defaultdict(lambda: {"count": 0, "examples": []})
    for corpus in corpora:
        for reason, drop in corpus["dropped"].items():
            dropped[reason]["count"] += drop["count"]
            examples = dropped[reason]["examples"]
            examples += drop["examples"][:1] if len(examples) < _EXAMPLES else []
    return total | {"name": f"({len(corpora):,} corpora)", "dropped": dict(dropped)}
