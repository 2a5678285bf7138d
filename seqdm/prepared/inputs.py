"""Identify a corpus by its content, reading it only when it may have changed."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash

from seqdm.corpus.locate import locate
from seqdm.corpus.request import Chunk, Request, Source
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.hashing import digest_file, digest_value, hash_texts
from seqdm.prepared.cache import Cache


@dataclass
class Input:
    request: Request
    digest: str
    names: list[str]
    source: Source | None  # None where prepared data stands in for absent text
    stamps: dict[Path, list[int]]

    def chunks(self) -> Iterator[Chunk]:
        """The text that `digest` stands for, or an error."""
        if self.source is None:
            raise SeqdmError(
                f"{self.names[0]} is absent, and cache_dir holds no data prepared from it with "
                "these settings. Restore the text, or the settings it was prepared with."
            )
        for chunk in self.source.chunks():
            for path in self.source.files_of(chunk.file):
                if _stamp(path) != self.stamps[path]:
                    raise SeqdmError(f"{path} changed while it was being read. Run again.")
            yield chunk


def identify(request: Request, cache: Cache) -> Input:
    corpus = request.corpus
    written = [corpus.data, corpus.source, corpus.target, request.factors, request.split]
    note = ["corpus", written, request.reading]
    try:
        source = locate(request)
    except MissingInputError:
        # The shared default cache may know the same relative path from another project.
        known = cache.recall(note) if cache.named else None
        if known is None:
            raise
        log.warning("%s is absent: using the data prepared from it", known["names"][0])
        return Input(request, known["digest"], known["names"], None, {})

    stamps = {path: _settled_stamp(path) for path in source.files + source.backing}
    if source.files:
        content = [
            _noted(cache, ["file", str(path.resolve())], stamps[path], partial(_digest, path))
            for path in source.files
        ]
    elif source.backing:
        key = ["dataset", source.version, list(map(str, stamps)), request.reading, request.factors]
        content = [_noted(cache, key, list(stamps.values()), partial(_digest_text, source))]
    else:
        content = [_digest_text(source)]
    digest = digest_value([content, source.form, request.reading])
    if isinstance(corpus.data, str | None):
        cache.remember(note, {"digest": digest, "names": source.names})
    return Input(request, digest, source.names, source, stamps)


def _noted(cache: Cache, key: object, stamp: object, compute: Callable[[], str]) -> str:
    known = cache.recall(key)
    if known is None or known["stamp"] != stamp:
        known = {"stamp": stamp, "digest": compute()}
        cache.remember(key, known)
    return known["digest"]


def _digest(path: Path) -> str:
    try:
        return digest_file(path)
    except OSError as error:
        raise SeqdmError(f"Cannot read {path}: {error}. Check its permissions.") from None


def _digest_text(source: Source) -> str:
    digests = {key: xxhash.xxh3_128() for key in [*source.request.langs, *source.request.factors]}
    for chunk in source.chunks():
        for key, texts in chunk.columns.items():
            digests[key].update(hash_texts(texts).data)
    return digest_value({key: digest.hexdigest() for key, digest in digests.items()})


def _stamp(path: Path) -> list[int]:
    # The change time moves on every write, even one that restores the modification time.
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]


def _settled_stamp(path: Path) -> list[int]:
    """Wait out the file system's clock tick, within which a further write would leave no trace."""
    changed = _stamp(path)[2]
    tick = 2.0 if changed % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, changed / 1e9 + tick - time.time())))
    return _stamp(path)
