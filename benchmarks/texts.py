"""The corpora that are derived for a run. Each function gives the prefix or file that it wrote."""

import csv
import gzip
import json
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

Pair = tuple[str, str]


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


def write_conversations(path: Path, pairs: Iterable[Pair], count: int) -> Path:
    """Conversations of one to three exchanges, each of which is a pair."""
    rest, draw = iter(pairs), random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            turns = [
                {"role": role, "content": text}
                for pair in islice(rest, draw.randint(1, 3))
                for role, text in zip(("user", "assistant"), pair, strict=True)
            ]
            file.write(json.dumps({"messages": turns}, ensure_ascii=False) + "\n")
    return path


def ntrex100(data: Path) -> dict[str, bytes]:
    """Each language's text, by its code."""
    packed = sorted((data / "ntrex100").glob("news.*.gz"))
    return {path.name.split(".")[1]: gzip.decompress(path.read_bytes()) for path in packed}


def news_in_pairs(data: Path, folder: Path) -> list[dict[str, str]]:
    """ntrex100's languages two by two, as plain files. So no line stands in two corpora."""
    news = ntrex100(data)
    for lang, text in news.items():
        (folder / f"news.{lang}").write_bytes(text)
    langs = list(news)
    return [
        {"data": str(folder / "news"), "source_lang": source, "target_lang": target}
        for source, target in zip(langs[::2], langs[1::2], strict=True)
    ]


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
