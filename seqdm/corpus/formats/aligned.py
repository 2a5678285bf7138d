"""Read several files in step, so that the same row of each makes one pair."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path

import numpy as np

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.files import BLOCK_BYTES, read_lines
from seqdm.corpus.in_step import InStep
from seqdm.errors import SeqdmError
from seqdm.options.spec import CorpusSpec


def read_whole_lines(path: Path, key: str, corpus: CorpusSpec) -> Iterator[Chunk]:
    """Each line is one text of the column `key`."""
    line = 1
    for block in read_lines(path, corpus.encoding_of(key), corpus.max_line_bytes):
        yield Chunk({key: block}, np.arange(line, line + len(block)))
        line += len(block)


def read_aligned(names: list[str], readers: list[Iterator[Chunk]]) -> Iterator[Chunk]:
    """Each reader gives some of the columns. A pair has its line in the first reader's file."""
    waiting: list[list[Chunk]] = [[] for _ in readers]
    done, pairs_of_files = 0, combinations(range(len(names)), 2)
    checks = {(one, other): InStep(names[one], names[other]) for one, other in pairs_of_files}
    while True:
        for held, reader in zip(waiting, readers, strict=True):
            _top_up(held, reader)
        count = min(sum(map(len, held)) for held in waiting)
        if not count:
            break
        parts = [Chunk.concatenate(held) for held in waiting]
        in_step = [part[:count] for part in parts]
        for (one, other), check in checks.items():
            check.note(in_step[one], in_step[other])
        yield Chunk.side_by_side(in_step)
        waiting = [[part[count:]] for part in parts]
        done += count

    for check in checks.values():
        check.check()
    counts, only_blanks, no_pairs = [done] * len(readers), True, []
    for at, reader in enumerate(readers):
        for chunk in chain(waiting[at], reader):
            counts[at] += len(chunk)
            only_blanks &= all(is_blank(one.fill_null("")).all() for one in chunk.columns.values())
        no_pairs += [chunk[:0] for chunk in waiting[at][:1]]
    if not only_blanks:
        sizes = (f"{name} has {count} lines" for name, count in zip(names, counts, strict=True))
        raise SeqdmError(
            f"The files are not aligned: {', '.join(sizes)}. Each needs one line for each pair."
        )
    if done and (surplus := max(counts) - done):
        yield replace(Chunk.side_by_side(no_pairs), skipped=surplus)


def _top_up(held: list[Chunk], reader: Iterator[Chunk]) -> None:
    """Read on until there are some more rows, unless a block's worth is waiting already."""
    if any(map(len, held)) and sum(chunk.nbytes for chunk in held) >= BLOCK_BYTES:
        return
    for chunk in reader:
        held.append(chunk)
        if len(chunk):
            return
