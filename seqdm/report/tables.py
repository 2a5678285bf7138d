"""The report's tables, as the terminal and the page both show them."""

import unicodedata
from collections import Counter
from typing import Any, NamedTuple

from seqdm.errors import MOST_LISTED
from seqdm.report.directions import languages_of, summed_up

_MOST_FINDINGS = 10  # of one kind in one split
_BIDI_CONTROLS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int  # how many columns hold text; the rest hold numbers


def visible(text: str) -> str:
    """Spell out the characters that a terminal or a browser would obey or hide."""
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or character in _BIDI_CONTROLS
        else character
        for character in text
    )


def report_tables(report: dict[str, Any]) -> dict[str, Table]:
    corpora = [
        (f"{split} {visible(corpus['name'])}", corpus)
        for split, listed in report["splits"].items()
        for corpus in (listed if len(listed) <= MOST_LISTED else [summed_up(listed)])
    ]
    tables = {
        "pairs": _pairs(corpora),
        "tokens": _tokens(corpora),
        "languages": _languages(report["splits"].get("train", [])),
        "drops": _drops(corpora),
        "buckets": _buckets(corpora),
    }
    if report["plan"]:
        tables["plan"] = _plan(report["plan"])
    return {key: table for key, table in tables.items() if table.rows}


def shown_findings(report: dict[str, Any]) -> list[tuple[str, str, Table]]:
    """Each one's title, message and examples. A long series of one kind is cut short."""
    shown, seen = [], Counter[str]()
    for finding in report["findings"]:
        kind = f"{finding['kind'].replace('_', ' ')} in {finding['split']}"
        name = f"{kind} {finding['corpus']}"
        seen[kind] += 1
        if seen[kind] > _MOST_FINDINGS:
            continue
        sides = [
            side for side in ("source", "target") if any(side in one for one in finding["examples"])
        ]
        rows = [
            [str(one["line"]), *(visible(one[side]) for side in sides)]
            for one in finding["examples"]
        ]
        title = f"{'Serious' if finding['serious'] else 'Note'}: {visible(name)}"
        shown.append((title, visible(finding["message"]), Table("", ["line", *sides], rows, 3)))
    nothing = Table("", [], [], 0)
    return shown + [
        (f"{count - _MOST_FINDINGS:,} more: {kind}", "The JSON report lists them all.", nothing)
        for kind, count in seen.items()
        if count > _MOST_FINDINGS
    ]


Corpora = list[tuple[str, dict[str, Any]]]


def _pairs(corpora: Corpora) -> Table:
    rows = []
    for name, corpus in corpora:
        corpus = corpus | {"dropped": corpus["read"] - corpus["kept"]}
        keys = (
            "read",
            "kept",
            "dropped",
            "truncated",
            "overlap",
            "skipped_rows",
            "pairs_per_epoch",
        )
        numbers = [f"{corpus[key]:,}" if key in corpus else "" for key in keys]
        rows.append([name, *numbers, _ratio(corpus)])
    counts = ["read", "kept", "dropped", "truncated", "in val/test", "rows skipped", "an epoch"]
    return Table("Pairs", ["corpus", *counts, "target/source"], rows, 1)


def _tokens(corpora: Corpora) -> Table:
    keys = ("tokens", "unknown", "longest", "vocab_size")
    rows = [
        [name, f"{side} ({visible(corpus[side]['lang'])})"]
        + [f"{corpus[side][key]:,}" for key in keys]
        for name, corpus in corpora
        for side in ("source", "target")
        if side in corpus
    ]
    return Table(
        "Tokens", ["corpus", "side", "tokens", "unknown", "longest", "vocabulary"], rows, 2
    )


def _languages(train: list[dict[str, Any]]) -> Table:
    languages = languages_of(train) if len(train) > MOST_LISTED else {}
    rows = [
        [
            visible(lang),
            f"{one.as_source:.2%}",
            f"{one.as_target:.2%}",
            f"{one.mean_tokens:.1f}",
            f"{one.unknown:.2%}",
        ]
        for lang, one in languages.items()
    ]
    header = ["language", "as source", "as target", "tokens a text", "unknown"]
    return Table("Languages in training", header, rows, 1)


def _drops(corpora: Corpora) -> Table:
    rows = [
        [
            "" if at else f"{name}: {drop['count']:,} {reason}",
            f"{visible(example['file'])}, line {example['line']}",
            visible(example.get("source", "")),
            visible(example["target"]),
        ]
        for name, corpus in corpora
        for reason, drop in corpus["dropped"].items()
        for at, example in enumerate(drop["examples"])
    ]
    return Table("Dropped pairs", ["reason", "place", "source", "target"], rows, 4)


def _buckets(corpora: Corpora) -> Table:
    rows = [
        [
            name,
            f"{bucket['source']} x {bucket['target']}",
            f"{bucket['pairs']:,}",
            f"{bucket['mean_target_length']:.1f}",
            _ratio(bucket),
        ]
        for name, corpus in corpora
        if "pairs_per_epoch" in corpus
        for bucket in corpus.get("buckets", [])
    ]
    header = ["corpus", "up to", "pairs", "mean target length", "target/source"]
    return Table("Length buckets", header, rows, 1)


def _plan(plan: dict[str, Any]) -> Table:
    tokens, heaviest = plan["tokens_per_update"], plan["heaviest_batch"]
    values = {
        "devices x accumulated batches": f"{plan['world_size']} x {plan['accumulation']}",
        "updates an epoch": f"{plan['updates_per_epoch']:,}",
        "target tokens an update": "{mean:,.0f} ± {std:,.0f} ({min:,} to {max:,})".format(**tokens),
        "padding": f"{plan['padding']:.1%}",
        "budget fill": f"{plan['budget_fill']:.1%}",
        "ranks idle": f"{plan['rank_idle']:.1%}",
        "filler rows": f"{plan['filler_rows']:,}",
        "distinct batch shapes": f"{len(plan['shapes']):,}",
        "heaviest batch": "{rows} rows x ({source} + {target})".format(**heaviest),
    }
    for share in plan["corpus_shares"] if 1 < len(plan["corpus_shares"]) <= MOST_LISTED else ():
        map_shards = "{mean:.1%} ± {std:.1%} ({min:.1%} to {max:.1%})".format(**share)
        values[f"share of {visible(share['name'])} in an update"] = map_shards
    if plan["growth"]:
        values["target tokens after augmentation"] = f"{plan['growth'] - 1:+.1%}"
        values["pairs served plain"] = f"{plan['served_plain']:,}"
    for stage in plan["stages"] if len(plan["stages"]) > 1 else ():
        pairs = stage["pairs"]
        is_long = len(pairs) > MOST_LISTED
        shown = Counter(pairs).most_common(3) if is_long else pairs.items()
        mix = [f"{count:,} {visible(name)}" for name, count in shown]
        if is_long:
            mix.append(f"and {sum(map(bool, pairs.values())):,} corpora in all")
        values[f"pairs from epoch {stage['epoch']} on"] = ", ".join(mix)
    return Table("Plan for epoch 0", ["measure", "value"], [*map(list, values.items())], 1)


def _ratio(item: dict[str, Any]) -> str:
    ratio = item.get("length_ratio")
    return f"{ratio['mean']:.2f} ± {ratio['std']:.2f}" if ratio else ""
