"""The files that hold one corpus's results. docs/training.md describes them."""

import json
from collections.abc import Iterable
from pathlib import Path

from seqdm.errors import SeqdmError, log
from seqdm.evaluation.results import Result

FORMAT = 1  # of the scores' file


def contents_of(
    results: list[Result], indices: list[int], scores: dict[str, float], signatures: dict[str, str]
) -> dict[str, str]:
    """The text of each file, by the ending of its name."""
    files = {}
    if all(one.texts for one in results):
        files["txt"] = _lines(_on_one_line(one.texts[0]) for one in results)
        if changed := sum(one.texts[0] != _on_one_line(one.texts[0]) for one in results):
            log.info("Line breaks in %d outputs are written as spaces", changed)
    if all(one.scores for one in results):
        files["nbest"] = _lines(_n_best_lines(results))
    if all(one.loss is not None for one in results):
        rows = (
            f"{at}\t{one.loss:.7g}\t{one.labels}" for at, one in zip(indices, results, strict=True)
        )
        files["losses.tsv"] = _lines(["index\tloss\tlabels", *rows])
    if scores:
        record = {"format": FORMAT, "scores": scores, "signatures": signatures}
        files["scores.json"] = json.dumps(record, indent=1)
    return files


def write_files(folder: Path, name: str, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for ending, text in files.items():
            (folder / f"{name}.{ending}").write_bytes(text.encode())
    except OSError as error:
        raise SeqdmError(
            f"Cannot write {folder / name}: {error}. Choose another output_dir."
        ) from None


def _n_best_lines(results: list[Result]) -> Iterable[str]:
    for number, result in enumerate(results):
        for text, score in zip(result.texts, result.scores or [], strict=True):
            # Moses's own escape, since three bars would end the field.
            field = _on_one_line(text).replace("|||", "&#124;" * 3)
            yield f"{number} ||| {field} ||| score= {score:.7g} ||| {score:.7g}"


def _on_one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\r", " ")


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
