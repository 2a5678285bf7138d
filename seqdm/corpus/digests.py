"""Identify a corpus by its content, reading it only when it may have changed."""

import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash

from seqdm.cache.notes import Notes
from seqdm.corpus.locating import is_data_frame, locate
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.corpus.text import Text, stamp
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.hashing import digest_file, digest_value, hash_texts


def open_text(corpus: SplitCorpus, notes: Notes) -> Text:
    written = [corpus.data, corpus.source, corpus.target, corpus.named, corpus.split]
    note = ["corpus", written, corpus.reading]
    try:
        text = locate(corpus)
    except MissingInputError:
        known = notes.recall(note) if notes.stand_in else None
        if known is None:
            raise
        log.warning("%s is absent: using the data prepared from it", known["names"][0])
        return Text(corpus, known["names"], readers=[], digest=known["digest"])

    stamps = {path: _settled_stamp(path) for path in text.files + text.backing}
    if text.files:
        content = [
            notes.digest(["file", str(path.resolve())], stamps[path], partial(_digest_file, path))
            for path in text.files
        ]
    elif text.backing:
        key = ["dataset", text.version, list(map(str, stamps)), corpus.reading, corpus.named]
        content = [notes.digest(key, list(stamps.values()), partial(_digest_chunks, text))]
    else:
        content = [_digest_chunks(text)]
    digest = digest_value([content, text.form, corpus.reading])
    if isinstance(corpus.data, str | None):
        notes.remember(note, {"digest": digest, "names": text.names})
    return replace(text, digest=digest, stamps=stamps)


def has_changed(text: Text, notes: Notes) -> bool:
    """Whether its corpus holds other text now, or can no longer be opened."""
    data = text.corpus.data
    is_path = data is None or (isinstance(data, str) and "://" not in data)
    # Arrow's tables and the hub's downloads stay as they are.
    if not (is_path or is_data_frame(data)):
        return False
    try:
        return open_text(text.corpus, notes).digest != text.digest
    except SeqdmError:
        return True


def _digest_file(path: Path) -> str:
    try:
        return digest_file(path)
    except OSError as error:
        raise SeqdmError(f"Cannot read {path}: {error}. Check its permissions.") from None


def _digest_chunks(text: Text) -> str:
    digests: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
    for chunk in text.as_read():
        for key, texts in chunk.columns.items():
            digests[key].update(hash_texts(texts).data)
    return digest_value({key: digest.hexdigest() for key, digest in digests.items()})


def _settled_stamp(path: Path) -> list[int]:
    """Wait out the file system's clock tick, within which a further write would leave no trace."""
    changed = stamp(path)[2]
    tick = 2.0 if changed % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, changed / 1e9 + tick - time.time())))
    return stamp(path)
