"""Encode BPE with gigatoken, which is many times quicker than `tokenizers`.

It passes over some settings without a word, so it is given only tokenizers whose every step it has.
"""

import re
import threading
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json
from tokenizers.pre_tokenizers import ByteLevel

from seqdm.ragged import Ragged, bytes_and_offsets
from seqdm.tokenization.encoders.recent import rows_with_recent_characters
from seqdm.tokenization.encoders.splitting import splitters

# gigatoken remembers every word it has met, so it is loaded afresh to keep memory flat.
_RELOAD_AFTER_BYTES = 192 << 20
# Text with few spaces is nearly all new words.
_LONG_WORD_BYTES, _UNSPACED_WEIGHT = 32, 6
# Where no merge holds an ASCII digit, splitting digits off first changes the ids only here.
_DIGITS_MATTER = r"[\s\v\x85\pZ]{2}[0-9]|[^\PN0-9]"


class Gigatoken:
    name = "gigatoken"

    def __init__(self, config: dict[str, Any], size: int) -> None:
        """`config` is a tokenizer.json that it `suits`, and `size` is above all its ids."""
        steps, model = splitters(config), config["model"]
        self._splits_digits = any(step["type"] == "Digits" for step in steps)
        if self._splits_digits:
            config = config | {"pre_tokenizer": steps[-1]}
        # It needs an id for every byte. Those that the vocabulary lacks mark a row as not done.
        alphabet = [] if model["byte_fallback"] else ByteLevel.alphabet()
        lacking = set(alphabet) - model["vocab"].keys()
        self._made_up = {byte: at for at, byte in enumerate(sorted(lacking), size)}
        self._json = to_json(config | {"model": model | {"vocab": model["vocab"] | self._made_up}})
        self._size, self._bytes, self._lock = size, 0, threading.Lock()
        self._loaded: Any = None

    @staticmethod
    def suits(config: dict[str, Any]) -> bool:
        """It refuses further tokenizers itself, such as those with a pattern of their own."""
        model = config["model"]
        if model["type"] != "BPE" or any(token["single_word"] for token in config["added_tokens"]):
            return False
        match splitters(config):
            case [] | [{"type": "Metaspace"}]:
                return model["byte_fallback"]
            case [{"type": "ByteLevel", "use_regex": True}]:
                return True
            case [{"type": "Digits"}, {"type": "ByteLevel", "use_regex": True} as last]:
                joins_digits = model["ignore_merges"] or _has_digit(model["merges"])
                return not (joins_digits or last["add_prefix_space"] or config["normalizer"])
            case [*splits, {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}]:
                kinds = {(one["type"], one.get("behavior"), one.get("invert")) for one in splits}
                return kinds == {("Split", "Isolated", False)}
        return False

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        with self._lock:
            encoded = self._encode(*bytes_and_offsets(texts))
        left = rows_with_recent_characters(texts)
        if self._made_up and encoded.values.max(initial=0) >= self._size:
            left = np.union1d(left, np.flatnonzero(encoded.count_of([*self._made_up.values()])))
        if self._splits_digits:
            left = np.union1d(left, np.flatnonzero(pc.match_substring_regex(texts, _DIGITS_MATTER)))
        return encoded, left

    def _encode(self, data: np.ndarray, offsets: np.ndarray) -> Ragged:
        import awkward as ak
        import gigatoken

        unspaced = len(data) > _LONG_WORD_BYTES * np.count_nonzero(data == ord(" "))
        self._bytes += len(data) * (_UNSPACED_WEIGHT if unspaced else 1)
        if self._loaded is None or self._bytes > _RELOAD_AFTER_BYTES:
            self._loaded, self._bytes = None, 0
            self._loaded = gigatoken.Tokenizer.from_json(self._json.decode())
        characters = ak.contents.NumpyArray(data, parameters={"__array__": "char"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets), characters, parameters={"__array__": "string"}
        )
        encoded = self._loaded.encode_batch(ak.Array(strings)).layout
        return Ragged(np.asarray(encoded.content.data), np.diff(encoded.offsets.data))


def _has_digit(merges: list[list[str]]) -> bool:
    return bool(re.search("[0-9]", "".join(map("".join, merges))))
