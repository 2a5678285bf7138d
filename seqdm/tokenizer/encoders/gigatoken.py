"""Encode BPE with gigatoken, which is many times quicker than `tokenizers`.

gigatoken silently ignores some settings, so `suits` admits only those that the tests compare.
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
from seqdm.tokenizer.encoders.recent import rows_with_recent_characters
from seqdm.tokenizer.encoders.splitting import normalizers, splitters

# gigatoken remembers every word it has met, so it is loaded afresh to keep memory flat.
_RELOAD_AFTER_BYTES = 192 << 20
# Text with few spaces is nearly all new words.
_LONG_WORD_BYTES, _UNSPACED_WEIGHT = 32, 6
# Where no merge holds an ASCII digit, splitting digits off first changes the ids only here.
_DIGITS_MATTER = r"[\s\v\x85\pZ]{2}[0-9]|[^\PN0-9]"
_TO_MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_LLAMA_NORMALIZERS = [[_TO_MARK], [{"type": "Prepend", "prepend": "▁"}, _TO_MARK]]


class Gigatoken:
    name = "gigatoken"

    def __init__(self, config: dict[str, Any], size: int) -> None:
        """`config` is a tokenizer.json that it `suits`, and `size` is above all its ids."""
        steps, model = splitters(config), config["model"]
        self._splits_digits = any(step["type"] == "Digits" for step in steps)
        if self._splits_digits:
            config = config | {"pre_tokenizer": steps[-1]}
        # gigatoken needs an id for every byte. A row with a placeholder is left to the library.
        alphabet = [] if model["byte_fallback"] else ByteLevel.alphabet()
        lacking = set(alphabet) - model["vocab"].keys()
        self._placeholders = {byte: at for at, byte in enumerate(sorted(lacking), size)}
        vocab = model["vocab"] | self._placeholders
        self._json = to_json(config | {"model": model | {"vocab": vocab}})
        self._size, self._bytes, self._lock = size, 0, threading.Lock()
        self._loaded: Any = None

    @staticmethod
    def suits(config: dict[str, Any]) -> bool:
        """Whether gigatoken either encodes this tokenizer exactly, or refuses to load it."""
        model = config["model"]
        if model["type"] != "BPE" or not _matches_added_tokens_alike(config):
            return False
        if model["dropout"] or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
            return False
        return _suits_byte_fallback(config) if model["byte_fallback"] else _suits_bytes(config)

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        with self._lock:
            encoded = self._encode(*bytes_and_offsets(texts))
        left = rows_with_recent_characters(texts)
        if self._placeholders and encoded.values.max(initial=0) >= self._size:
            placeholders = encoded.count_of(list(self._placeholders.values()))
            left = np.union1d(left, np.flatnonzero(placeholders))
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


def _suits_bytes(config: dict[str, Any]) -> bool:
    model, steps = config["model"], normalizers(config)
    if steps not in ([], [{"type": "NFC"}]):
        return False
    match splitters(config):
        case [{"type": "ByteLevel", "use_regex": True}]:
            return True
        case [
            {"type": "Digits"},
            {"type": "ByteLevel", "use_regex": True, "add_prefix_space": False},
        ]:
            return not (steps or model["ignore_merges"] or _has_digit(model["merges"]))
        case [
            {"type": "Split", "pattern": {"Regex": _}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
        ]:
            return True  # it refuses a pattern that it does not know
    return False


def _suits_byte_fallback(config: dict[str, Any]) -> bool:
    """Spaces must be marked in one of the ways of Llama's tokenizers."""
    if config["model"]["ignore_merges"]:
        return False
    match splitters(config):
        case []:
            return normalizers(config) in _LLAMA_NORMALIZERS
        case [{"type": "Metaspace", "replacement": "▁"}]:
            return not normalizers(config)
    return False


def _matches_added_tokens_alike(config: dict[str, Any]) -> bool:
    """gigatoken looks for all added tokens at once, in the text as it is.

    `tokenizers` looks for some before it normalizes, and for the others afterwards.
    """
    tokens = config["added_tokens"]
    normalized = {token["normalized"] for token in tokens if not token["special"]}
    needs_two_passes = len(normalized) > 1 or (True in normalized and normalizers(config))
    strips = any(token["lstrip"] or token["rstrip"] for token in tokens)
    has_outer_space = any(token["content"] != token["content"].strip() for token in tokens)
    needs_word_ends = any(token["single_word"] for token in tokens)
    return not (needs_two_passes or (strips and has_outer_space) or needs_word_ends)


def _has_digit(merges: list[list[str]]) -> bool:
    return bool(re.search("[0-9]", "".join(map("".join, merges))))
