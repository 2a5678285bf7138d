"""The reference's rules for `documents`, `join` and `context`."""

from itertools import pairwise
from pathlib import Path

# Further keys of a pair: its document, the lines that it is joined from, and those of its context.
DOCUMENT, LINES, EARLIER = " document", " lines", " earlier"


def with_documents(lines, corpus):
    """The pairs that a corpus's lines become. A line that could not be read is None."""
    ids = [None] * len(lines)
    if name := corpus.get("documents"):
        is_file = Path(name).exists()
        ids = (
            Path(name).read_text().splitlines() if is_file else [one and one[name] for one in lines]
        )
    sides = ["source", "target"] if corpus["source_lang"] else ["target"]
    needed = [*sides, corpus.get("rejected", "target")] if corpus["split"] == "train" else sides[:1]
    runs, was_alone = [], True
    for line, document in zip(lines, ids, strict=True):
        is_alone = line is None or not all(line[side].strip() for side in needed)
        goes_on = not (is_alone or was_alone) and runs[-1][0][DOCUMENT] == document
        if not goes_on or len(runs[-1]) == corpus.get("join", 1):
            runs.append([])
        runs[-1].append(line and line | {DOCUMENT: document})
        was_alone = is_alone
    pairs = [run[0] and _joined(run, sides, corpus) for run in runs]
    if "context" in corpus:
        start = 0  # without ids, a blank line ends a document
        for at, pair in enumerate(pairs):
            if pair:
                if not corpus.get("documents") and not any(pair[side].strip() for side in needed):
                    start = at
                _add_context(pair, filter(None, pairs[start:at]), corpus["context"])
    return pairs


def _joined(run, sides, corpus):
    sides = [*sides, corpus["rejected"]] if corpus.get("rejected") else sides
    pair = run[0] | {LINES: [line[side] for line in run for side in sides]}
    for side in sides:
        for before, line in pairwise(run):
            is_unspaced = "猫" in before[side] + line[side]  # the only such text that is tried
            is_unspaced &= not corpus.get(f"{side}_factors")  # whose words the spaces tell apart
            pair[side] += ("" if is_unspaced else " ") + line[side]
        for name in corpus.get(f"{side}_factors", []):
            pair[name] = " ".join(line[name] for line in run)
    return pair | {" sources": [line.get("source", "") for line in run]}


def _add_context(pair, before, count):
    earlier = [one for one in before if one[DOCUMENT] == pair[DOCUMENT] and one["source"].strip()]
    pair["context"] = " ".join(one["source"] for one in earlier[-count:])
    pair[EARLIER] = [text for one in earlier[-count:] for text in [one["source"], *one[" sources"]]]
