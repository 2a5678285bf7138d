"""Decide which of a table's columns hold the text."""

from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

_ALIASES = {"source": ("source", "src"), "target": ("target", "tgt", "trg")}


def wanted_columns(corpus: SplitCorpus) -> dict[str, list[str | int]]:
    """For each side and factor, the names it may go by, the best first."""
    wanted: dict[str, list[str | int]] = {}
    for side, lang in corpus.langs.items():
        chosen = getattr(corpus, f"{side}_column")
        usual = [lang, f"translation.{lang}", *_ALIASES[side]]
        if len(corpus.langs) == 1:
            usual.append("text")
        wanted[side] = [chosen] if chosen is not None else [*usual]
    return wanted | {key: [name] for key, name in corpus.factors.items()}


def matches(names: list[str], candidates: list[str | int]) -> list[int]:
    """The positions in `names` of the best candidate there, whatever its case and spacing."""
    folded = [name.strip().casefold() for name in names]
    for candidate in candidates:
        if isinstance(candidate, int):
            return [candidate] if 0 <= candidate < len(names) else []
        if found := [at for at, name in enumerate(folded) if name == candidate.strip().casefold()]:
            return found
    return []


def choose_columns(names: list[str], corpus: SplitCorpus, place: str) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for key, candidates in wanted_columns(corpus).items():
        found = matches(names, candidates)
        if len(found) != 1 or found[0] in chosen.values():
            problem = "has ambiguous columns for" if found else "has no column"
            raise column_error(f"{place} {problem} {candidates[0]!r}", names)
        chosen[key] = found[0]
    return chosen


def column_error(problem: str, names: list[str]) -> SeqdmError:
    return SeqdmError(
        f"{problem}. Its columns are {[name[:60] for name in names]}. Choose by name or by 0-based "
        "number with Corpus(source_column=..., target_column=...)."
    )
