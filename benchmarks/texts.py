"""The corpora that are derived for a run. Each function gives the prefix or file that it wrote."""

import csv
import gzip
import json
import random
from collections.abc import Iterable, Iterator
from itertools import islice, permutations
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

Pair = tuple[str, str]
NTREX = ("eng", "deu", "jpn", "arb", "hin")
MULTI30K = ("de", "en", "fr", "cs")


def lines_of(path: str | Path) -> Iterator[str]:
    opener = gzip.open if str(path).endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8", newline="\n") as file:
        yield from (line.rstrip("\r\n") for line in file)


def pairs_of(files: Iterable[str | Path], count: int | None = None) -> Iterator[Pair]:
    return islice(zip(*map(lines_of, files), strict=True), count)


def write_aligned(prefix: Path, langs: list[str], pairs: Iterable[Pair]) -> Path:
    for lang, texts in zip(langs, zip(*pairs, strict=True), strict=True):
        Path(f"{prefix}.{lang}").write_text("\n".join(texts) + "\n", "utf-8", newline="\n")
    return prefix


def write_table(path: Path, langs: list[str], pairs: Iterable[Pair]) -> Path:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(list(zip(*pairs, strict=True)), langs), path)
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([langs, *pairs])
        elif path.suffix == ".tsv":
            file.writelines("\t".join(row) + "\n" for row in [langs, *pairs])
        else:
            records = ({"translation": dict(zip(langs, pair, strict=True))} for pair in pairs)
            file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def ntrex(data: Path) -> list[Path]:
    return [data / f"ntrex/news.{lang}" for lang in NTREX]


def multi30k(data: Path) -> list[Path]:
    return [data / f"multi30k/train.{lang}.gz" for lang in MULTI30K]


def every_direction(*corpora: list[Path]) -> list[Pair]:
    pairs = [pair for files in corpora for two in permutations(files, 2) for pair in pairs_of(two)]
    random.Random(0).shuffle(pairs)
    return pairs


def every_line_once(*corpora: list[Path]) -> list[Pair]:
    """The languages two by two, leaving out the first of an odd number."""
    couples = (files[at - 1 : at + 1] for files in corpora for at in range(len(files) - 1, 0, -2))
    return [pair for two in couples for pair in pairs_of(two)]


def spliced_japanese(data: Path, count: int) -> Iterator[Pair]:
    """Lines of NTREX's lengths, from random stretches of it. As in real text, few runs recur."""
    japanese, english = (list(lines_of(data / f"ntrex/news.{lang}")) for lang in ("jpn", "eng"))
    text, draw = "".join(japanese), random.Random(0)
    for _ in range(count):
        at = draw.randrange(len(japanese))
        starts = (draw.randrange(len(text)) for _ in range(1 + len(japanese[at]) // 8))
        yield "".join(text[start : start + 8] for start in starts), english[at]


def joined(pairs: Iterable[Pair], count: int, lines: tuple[int, int]) -> Iterator[Pair]:
    """So many longer pairs, each of a random number of lines within those bounds."""
    rest, draw = iter(pairs), random.Random(0)
    for _ in range(count):
        if not (some := list(islice(rest, draw.randint(*lines)))):
            return
        sources, targets = zip(*some, strict=True)
        yield " ".join(sources), " ".join(targets)
