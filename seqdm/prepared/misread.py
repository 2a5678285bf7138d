"""Notice prepared data that seqdm 0.1 made from a text which it read wrongly."""

from itertools import islice

import numpy as np

from seqdm.corpus.files import compression_of
from seqdm.corpus.text import Text
from seqdm.hashing import hash_texts
from seqdm.prepared.store import Store
from seqdm.records import Notes

# In a manifest. A text's digest covers its bytes and options, but not the rules of reading.
READER = 2


def is_misread(store: Store, text: Text, notes: Notes) -> bool:
    """The text is compared once, and the verdict noted."""
    if store.entry.manifest.get("reader"):
        return False
    note = ["misread", store.entry.folder.name]
    verdict = notes.recall(note)
    if verdict is None and text.readers and text.files:
        notes.remember(note, verdict := _differs(store, text))
    return bool(verdict)


def _differs(store: Store, text: Text) -> bool:
    # Whole lines were always read alike, unless the file was foreign or had several streams.
    whole = text.table or any(compression_of(path) in ("xz", "bz2") for path in text.files)
    done = 0
    for chunk in islice(text.chunks(), None if whole else 1):
        for side in store.sides:
            stored = store[f"{side}.hashes"][done : done + len(chunk)]
            if not np.array_equal(stored, hash_texts(chunk.columns[side])):
                return True
        done += len(chunk)
    return bool(whole) and done != len(store)
