"""Read line-aligned files in step."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqdm.corpus import lines
from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError


def read_aligned(paths: dict[str, Path], corpus: SplitCorpus) -> Iterator[Chunk]:
    limit = corpus.max_line_bytes
    readers = {
        key: lines.read_lines(path, corpus.encoding_of(key), limit) for key, path in paths.items()
    }
    waiting = {key: pa.array([], pa.large_string()) for key in paths}
    done = 0
    while True:
        for key, reader in readers.items():
            if waiting[key].nbytes < lines.BLOCK_BYTES or not len(waiting[key]):
                block = next(reader, None)
                if block is not None:
                    waiting[key] = pa.concat_arrays([waiting[key], block])
        count = min(map(len, waiting.values()))
        if not count:
            break
        columns = {key: texts[:count] for key, texts in waiting.items()}
        yield Chunk(columns, np.arange(done + 1, done + count + 1))
        waiting = {key: texts[count:] for key, texts in waiting.items()}
        done += count

    counts, only_blanks = dict.fromkeys(paths, done), True
    for key, reader in readers.items():
        for block in chain([waiting[key]], reader):
            counts[key] += len(block)
            only_blanks &= bool(is_blank(block).all())
    if not only_blanks:
        sizes = ", ".join(f"{paths[key]} has {count} lines" for key, count in counts.items())
        raise SeqdmError(f"The files are not aligned: {sizes}. Each needs one line for each pair.")
    if surplus := max(counts.values()) - done:
        yield Chunk({key: texts[:0] for key, texts in waiting.items()}, np.arange(0), None, surplus)
