"""Notice prepared data that an older release made from a misreading of its text.

A text's digest covers its bytes and its options, but not the rules of reading.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqdm.corpus.raw import RawCorpus
from seqdm.encode.store import Store
from seqdm.errors import log
from seqdm.hashing import digest_value, hash_texts
from seqdm.storage.cache import Cache


class Rules(NamedTuple):
    """One release's rules of reading."""

    release: str
    next_reader: int  # the `reader` in the manifests of the release that corrected them
    chunks_in_doubt: Callable[[RawCorpus], int | None]  # how many to compare, or None for all


def checked_text(text: RawCorpus, key: Any, cache: Cache, rules: Rules) -> RawCorpus:
    """The text, with another digest if the entry under `key` was made from a misreading of it.

    The entry is compared with the text once, and the verdict is noted.
    """
    entry = cache.find("corpora", key)
    if entry is None or (entry.manifest.get("reader") or 1) >= rules.next_reader:
        return text
    note = ["misread", entry.folder.name]
    if rules.next_reader > 2:  # the first notes had no number
        note.append(str(rules.next_reader))
    misread = cache.memo.recall(note)
    if misread is None and text.readers:
        misread = _differs(Store(entry), text, rules.chunks_in_doubt(text))
        cache.memo.remember(note, misread)
    if not misread:
        return text
    message = "seqdm %s misread %s, so its prepared data is not used"
    log.warning(message, rules.release, text.names[0])
    return replace(text, digest=digest_value([text.digest, rules.next_reader]))


def _differs(store: Store, text: RawCorpus, count: int | None) -> bool:
    done = 0
    for chunk in islice(text.chunks(), count):
        for side in store.sides:
            stored = store[f"{side}.hashes"][done : done + len(chunk)]
            if not np.array_equal(stored, hash_texts(chunk.columns[side])):
                return True
        if chunk.lost_codes is not None and chunk.lost_codes.any():  # which went uncounted
            return True
        done += len(chunk)
    return count is None and done != len(store)
