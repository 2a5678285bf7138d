"""Encode a corpus shard by shard into flat files, going on from an interrupted run."""

import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
from tqdm import tqdm

from seqdm.corpus.chunk import Chunk, is_blank, picked
from seqdm.errors import SeqdmError, log
from seqdm.hashing import hash_texts
from seqdm.prepared.cache import Entry
from seqdm.prepared.rendering import Rendering
from seqdm.prepared.store import EMPTY, MALFORMED, Store
from seqdm.records import read_record, write_record
from seqdm.tokenization.factors import encode_factors, factor_keys

JOURNAL = ".journal.json"


def write_store(
    folder: Path,
    chunks: Iterable[Chunk],
    rendering: Rendering,
    keeps_text: bool,
    numbers: np.ndarray | None = None,
) -> dict[str, Any]:
    """Fill `folder` and return its manifest. `numbers` picks the pairs of a held-out split."""
    files, corpus, vocabulary = _Files(folder), rendering.corpus, rendering.vocabulary
    if files.pairs:
        log.info("Going on from %s pairs of %s already encoded", f"{files.pairs:,}", corpus.name)
    resumed, read, skipped, last = files.pairs, 0, 0, (-1, -1)
    title = f"Encoding {corpus.split} {corpus.name}"
    progress = tqdm(desc=title, unit=" pairs", unit_scale=True, initial=resumed, delay=0.5)
    # One shard is written and synced while the next is encoded.
    with progress, ThreadPoolExecutor(1) as background:
        writing: Future[None] | None = None
        for chunk in chunks if numbers is None else picked(chunks, numbers):
            skipped += chunk.skipped
            if not len(chunk):
                continue
            start, read = read, read + len(chunk)
            if start < resumed:
                done = min(resumed - start, len(chunk))
                last = (chunk.file, chunk.lines[done - 1])
                chunk, start = chunk.take(np.arange(done, len(chunk))), start + done
            if not len(chunk):
                continue
            shard = _encode(chunk, rendering, keeps_text)
            shard["places"] = _places(chunk, start, last)
            if numbers is not None:
                shard["numbers"] = numbers[start:read].astype(np.int64)
            last = (chunk.file, chunk.lines[-1])
            if writing is not None:
                writing.result()
            writing = background.submit(files.append, shard)
            progress.update(len(chunk))
        if writing is not None:
            writing.result()
    return {
        "sides": list(corpus.langs),
        "langs": corpus.langs,
        "pairs": files.pairs,
        "skipped_rows": skipped,
        "tokenizer": vocabulary.encoding_fingerprint,
        "dtypes": files.dtypes,
    }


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

    def append(self, shard: dict[str, np.ndarray]) -> None:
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


def store_in_memory(chunk: Chunk, rendering: Rendering) -> Store:
    shard = _encode(chunk, rendering, False) | {"places": _places(chunk, 0, (-1, -1))}
    arrays = {name: _as_stored(name, values, None) for name, values in shard.items()}
    manifest = {"sides": list(rendering.corpus.langs), "pairs": len(chunk)}
    return Store(Entry(Path(), manifest), arrays)


def _as_stored(name: str, values: np.ndarray, total: int | None) -> np.ndarray:
    """Offsets and ends arrive as lengths. `total` is their sum so far, after the first shard."""
    if name.endswith((".offsets", "_ends")):
        values = np.cumsum(values, dtype=np.int64) + (total or 0)
        if name.endswith(".offsets") and total is None:
            values = np.concatenate([[0], values])
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).ravel()


def _encode(chunk: Chunk, rendering: Rendering, keeps_text: bool) -> dict[str, np.ndarray]:
    corpus, vocabulary, rendered = rendering.corpus, rendering.vocabulary, rendering.encode(chunk)
    shard = {} if rendered.truncated is None else {"truncated": rendered.truncated}
    empty = np.zeros(len(chunk), bool)
    for side, (ids, lengths) in rendered.sides.items():
        texts, encoder = chunk.columns[side], vocabulary.encoder(side)
        empty |= is_blank(texts) | (lengths == 0)
        shard[f"{side}.ids"] = ids.astype(_id_type(encoder.size))
        shard[f"{side}.offsets"] = lengths
        shard[f"{side}.hashes"] = hash_texts(texts)
        if keys := factor_keys(vocabulary, side):
            labels = encode_factors(chunk, side, rendering.marked_prefix(side), vocabulary, corpus)
            size = max(len(vocabulary.factors[key]) for key in keys)
            shard[f"{side}.factors"] = labels.astype(_id_type(size))
    for key in [*corpus.langs, *corpus.further_references, *corpus.prompt_columns] * keeps_text:
        texts = chunk.columns[key]
        shard[f"{key}.text"] = np.frombuffer("".join(texts.to_pylist()).encode(), np.uint8)
        shard[f"{key}.text_ends"] = pc.binary_length(texts).to_numpy()
    if corpus.extras:
        columns = [_numbers(chunk, key, name, empty) for key, name in corpus.extras.items()]
        shard["extras"] = np.stack(columns, axis=1)
    shard["flags"] = np.where(empty, EMPTY, 0).astype(np.uint8)
    if chunk.malformed is not None:
        shard["flags"][chunk.malformed] = MALFORMED
    return shard


def _numbers(chunk: Chunk, key: str, name: str, empty: np.ndarray) -> np.ndarray:
    """An empty pair may lack its number."""
    values = np.zeros(len(chunk))
    for row, cell in enumerate(chunk.columns[key].to_pylist()):
        try:
            values[row] = float(cell or "0" * int(empty[row]))
        except ValueError:
            raise SeqdmError(
                f"{chunk.place(row)}: the extra column {name!r} holds {cell!r:.60}. Make it a "
                "number, with a point for decimals."
            ) from None
    return values


def _id_type(size: int) -> type:
    return np.uint16 if size <= 1 << 16 else np.uint32


def _places(chunk: Chunk, start: int, last: tuple[int, int]) -> np.ndarray:
    """(pair, file, line) wherever a pair's line does not follow on from the one before."""
    previous = last[1] if last[0] == chunk.file else -1
    jumps = np.flatnonzero(np.diff(chunk.lines, prepend=previous) != 1)
    columns = [start + jumps, np.full(len(jumps), chunk.file), chunk.lines[jumps]]
    return np.stack(columns, axis=1).astype(np.int64)
