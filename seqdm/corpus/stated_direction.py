"""Check a table whose columns are named `source` and `target` against the direction it states."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.errors import SeqdmError
from seqdm.options.corpus import SIDES
from seqdm.options.languages import code_of, is_common_language, language_of
from seqdm.options.spec import CorpusSpec

# The columns that state each row's direction, by their keys in a Chunk.
STATED = {
    "direction.pair": re.compile(r"lp|lang(uage)?_?pair|direction"),
    "direction.source": re.compile(r"(source|src)_?(lang|language|locale)(_?code)?"),
    "direction.target": re.compile(r"(target|tgt|trg)_?(lang|language|locale)(_?code)?"),
}
_BETWEEN = re.compile(r"[ _-]to[ _-]|[-=]?>|[-_2|/:\u2013\u2192]")  # two languages


def stating_columns(names: Sequence[str]) -> dict[str, int]:
    folded = [re.sub("[ -]", "_", name.strip().casefold()) for name in names]
    return {
        key: at
        for key, pattern in STATED.items()
        for at, name in enumerate(folded)
        if pattern.fullmatch(name)
    }


def check_rows(chunk: Chunk, corpus: CorpusSpec) -> None:
    """Check the columns that state the direction, and take them out of the chunk."""
    for key in [key for key in STATED if key in chunk.columns]:
        column, side = chunk.columns.pop(key), key.removeprefix("direction.")
        for value in pc.unique(column).drop_null().to_pylist():
            readings = _readings(value) if side == "pair" else [{side: value}]
            if _contradict(readings, corpus):
                place = chunk.place(pc.index(column, value).as_py())
                raise _error(f"{place} has the {side} {value[:40]!r}", corpus)


def check_name(config: str, place: str, corpus: CorpusSpec) -> None:
    if _contradict(_readings(config), corpus):
        raise _error(f"{place} is the config {config!r}", corpus)


def _readings(pair: str) -> list[dict[str, str]]:
    """Each way to read a name such as `en-de_DE` as two languages."""
    halves = [(pair[: at.start()], pair[at.end() :]) for at in _BETWEEN.finditer(pair[:60])]
    halves += [(pair[:2], pair[2:])] if len(pair) == len("ende") else []
    return [dict(zip(SIDES, two, strict=True)) for two in halves if all(map(language_of, two))]


def _contradict(readings: list[dict[str, str]], corpus: CorpusSpec) -> bool:
    """Whether there are readings, and each has another language on a side that is read."""
    ours = {side: code_of(getattr(corpus, f"{side}_lang")) for side in SIDES}

    def differs(side: str, stated: str) -> bool:
        # Many short words are three-letter codes too, so a rare one counts only if it is ours.
        certain = is_common_language(stated) or code_of(stated) in ours.values()
        return bool(certain and ours[side] and code_of(stated) not in (None, ours[side]))

    return bool(readings) and all(
        any(differs(side, lang) for side, lang in reading.items() if side in corpus.langs)
        for reading in readings
    )


def _error(statement: str, corpus: CorpusSpec) -> SeqdmError:
    read = " to ".join(corpus.langs.values())
    return SeqdmError(
        f"{statement}, but it is read as {read}. Correct the languages, or name the columns. For "
        "the reverse of a table's direction, that is Corpus(source_column='target', "
        "target_column='source')."
    )
