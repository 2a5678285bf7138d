"""Encode a corpus shard by shard into flat files, going on from an interrupted run."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from seqdm.corpus.chunk import Chunk, picked
from seqdm.encode.shards import Contents, Shard, Task, encode_shard
from seqdm.encode.store import READER, Store
from seqdm.errors import log
from seqdm.storage.cache import Entry, read_record, write_record

JOURNAL = ".journal.json"
_THREADS = 2  # the tokenizer has threads of its own, and the rest mostly needs Python's lock
# A function like `map`, which works in threads or on several ranks.
MapShards = Callable[[Callable[[Task], Shard], Iterable[Task]], Iterator[Shard]]


def in_threads(encode: Callable[[Task], Shard], tasks: Iterable[Task]) -> Iterator[Shard]:
    """Encode some tasks in threads, while the caller's thread reads the next one."""
    waiting: deque[Future[Shard]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for task in tasks:
            waiting.append(pool.submit(encode, task))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        yield from (shard.result() for shard in waiting)


def write_store(
    folder: Path,
    chunks: Iterable[Chunk],
    contents: Contents,
    numbers: np.ndarray | None,
    map_shards: MapShards,
) -> dict[str, Any]:
    """Fill `folder` and return its manifest. `numbers` picks the pairs of a held-out split."""
    files, corpus, vocabulary = _Files(folder), contents.spec, contents.template.vocabulary
    if files.pairs:
        log.info("Going on from %s pairs of %s already encoded", f"{files.pairs:,}", corpus.name)
    tasks = _Tasks(chunks if numbers is None else picked(chunks, numbers), files.pairs)
    title, done = f"Encoding {corpus.split} {corpus.name}", files.pairs
    progress = tqdm(desc=title, unit=" pairs", unit_scale=True, initial=done, delay=0.5)
    # One shard is written and synced while the next ones are encoded.
    with progress, ThreadPoolExecutor(1) as background:
        writing: Future[None] | None = None
        for shard in map_shards(partial(encode_shard, contents), tasks):
            start, done = done, done + len(shard["flags"])
            if numbers is not None:
                shard["numbers"] = numbers[start:done].astype(np.int64)
            if writing is not None:
                writing.result()
            writing = background.submit(files.append, shard)
            progress.update(done - start)
        if writing is not None:
            writing.result()
    return {
        "reader": READER,
        "sides": list(corpus.langs),
        "langs": corpus.langs,
        "pairs": files.pairs,
        "skipped_rows": tasks.skipped,
        "tokenizer": vocabulary.encoding_fingerprint,
        "dtypes": files.dtypes,
    }


class _Tasks:
    """What is left of the chunks after the pairs that an earlier run has written."""

    def __init__(self, chunks: Iterable[Chunk], written: int) -> None:
        self._chunks, self._written = chunks, written
        self.skipped = 0

    def __iter__(self) -> Iterator[Task]:
        start, last = 0, (-1, -1)
        for chunk in self._chunks:
            self.skipped += chunk.skipped
            done = max(self._written - start, 0)
            if done < len(chunk):
                rest = chunk.take(np.arange(done, len(chunk))) if done else chunk
                yield Task(
                    rest, start + done, (chunk.file, chunk.lines[done - 1]) if done else last
                )
            if len(chunk):
                start, last = start + len(chunk), (chunk.file, chunk.lines[-1])


class _Files:
    """Append-only arrays, and a journal of their sizes after the last finished shard."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        journal = read_record(folder / JOURNAL)
        if journal is None or not all(self._holds(*file) for file in journal["sizes"].items()):
            journal = {"pairs": 0, "sizes": {}, "dtypes": {}, "totals": {}}
        self.pairs: int = journal["pairs"]
        self.sizes: dict[str, int] = journal["sizes"]
        self.dtypes: dict[str, str] = journal["dtypes"]
        self.totals: dict[str, int] = journal["totals"]
        for path in folder.iterdir():
            if path.name in self.sizes:
                os.truncate(path, self.sizes[path.name])
            elif path.name != JOURNAL or not self.pairs:
                path.unlink()

    def _holds(self, name: str, size: int) -> bool:
        return (self.folder / name).is_file() and (self.folder / name).stat().st_size >= size

    def append(self, shard: Shard) -> None:
        for name, values in shard.items():
            values = _as_stored(name, values, self.totals.get(name))
            if name.endswith((".offsets", "_ends")):
                self.totals[name] = int(values[-1])
            with (self.folder / name).open("ab") as file:
                file.write(values.data)
                file.flush()
                os.fsync(file.fileno())
            self.sizes[name] = self.sizes.get(name, 0) + values.nbytes
            self.dtypes[name] = values.dtype.str
        self.pairs += len(shard["flags"])
        state = {"sizes": self.sizes, "dtypes": self.dtypes, "totals": self.totals}
        write_record(self.folder / JOURNAL, {"pairs": self.pairs, **state})


def store_in_memory(chunk: Chunk, contents: Contents) -> Store:
    shard = encode_shard(contents, Task(chunk))
    arrays = {name: _as_stored(name, values, None) for name, values in shard.items()}
    manifest = {"sides": list(contents.spec.langs), "pairs": len(chunk)}
    return Store(Entry(Path(), manifest), arrays)


def _as_stored(name: str, values: np.ndarray, total: int | None) -> np.ndarray:
    """Offsets and ends arrive as lengths. `total` is their sum so far, after the first shard."""
    if name.endswith((".offsets", "_ends")):
        values = np.cumsum(values, dtype=np.int64) + (total or 0)
        if name.endswith(".offsets") and total is None:
            values = np.concatenate([[0], values])
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel()
