"""Content digests and seeded scrambling. Stored data depends on every value computed here."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

# Adding n times this to a value scrambles it as a seed that is n higher would.
ODD = np.uint64(0x9E3779B97F4A7C15)


def digest_value(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def digest_array(values: np.ndarray) -> str:
    return xxhash.xxh3_128_hexdigest(np.ascontiguousarray(values).data)


def digest_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def hash_texts(texts: pa.Array) -> np.ndarray:
    """One uint64 for each string."""
    data = texts.cast(pa.large_binary())
    # A few at a time, so that their Python objects stay in the processor's cache.
    some = (data[at : at + 1024].to_numpy(zero_copy_only=False) for at in range(0, len(data), 1024))
    return np.fromiter(
        map(xxhash.xxh3_64_intdigest, chain.from_iterable(some)), np.uint64, len(data)
    )


def scramble(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """Map integers one-to-one to evenly spread uint64s, with SplitMix64's constants."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * int(ODD) % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def chances(keys: np.ndarray, purpose: int) -> np.ndarray:
    """A number for each key, evenly distributed in [0, 1)."""
    return (scramble(keys, purpose) >> np.uint64(11)) * 2.0**-53
