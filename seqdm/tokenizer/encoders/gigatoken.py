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
from seqdm.tokenizer.encoders.shortcuts import (
    normalizer_steps,
    pre_tokenizer_steps,
    rows_with_new_characters,
)

BYTE_PIECES = frozenset(f"<0x{byte:02X}>" for byte in range(256))  # what byte fallback looks for
# gigatoken remembers every word it has met, so it is loaded afresh to keep memory flat.
_RELOAD_AFTER_BYTES = 192 << 20
# Text with few spaces is nearly all new words, so its bytes count several times towards that.
_LONG_WORD_BYTES, _UNSPACED_WEIGHT = 32, 6
# Where no merge holds an ASCII digit, splitting digits off first changes the ids only here.
_DIGITS_MATTER = r"[\s\v\x85\pZ]{2}[0-9]|[^\PN0-9]"
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_LLAMA_NORMALIZERS = [[_MARK_SPACES], [{"type": "Prepend", "prepend": "▁"}, _MARK_SPACES]]


class Gigatoken:
    """The shortcut for byte-level BPE, and for BPE with byte fallback."""

    name = "gigatoken"

    def __init__(self, config: dict[str, Any], size: int) -> None:
        """`config` is a tokenizer.json that it `suits`, and all its ids are below `size`."""
        steps, model = pre_tokenizer_steps(config), config["model"]
        self._splits_digits = any(step["type"] == "Digits" for step in steps)
        if self._splits_digits:
            config = config | {"pre_tokenizer": steps[-1]}
        # gigatoken needs an id for every byte. A row with a placeholder is left to the library.
        alphabet = BYTE_PIECES if model["byte_fallback"] else ByteLevel.alphabet()
        missing_bytes = set(alphabet) - model["vocab"].keys()
        self._placeholders = {
            byte: token_id for token_id, byte in enumerate(sorted(missing_bytes), size)
        }
        vocab = model["vocab"] | self._placeholders
        self._json = to_json(config | {"model": model | {"vocab": vocab}})
        self._size = size
        self._loaded: Any = None
        self._bytes_since_load = 0
        self._lock = threading.Lock()

    @staticmethod
    def suits(config: dict[str, Any]) -> bool:
        """Return True if gigatoken either encodes this tokenizer exactly, or refuses to load it."""
        model = config["model"]
        if model["type"] != "BPE" or not _matches_added_tokens_alike(config):
            return False
        if model["dropout"] or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
            return False
        return _suits_byte_fallback(config) if model["byte_fallback"] else _suits_byte_level(config)

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        with self._lock:
            encoded = self._encode(*bytes_and_offsets(texts))
        left_out = rows_with_new_characters(texts)
        if self._placeholders and encoded.values.max(initial=0) >= self._size:
            placeholders = encoded.count_of(list(self._placeholders.values()))
            left_out = np.union1d(left_out, np.flatnonzero(placeholders))
        if self._splits_digits:
            digits_matter = pc.match_substring_regex(texts, _DIGITS_MATTER)
            left_out = np.union1d(left_out, np.flatnonzero(digits_matter))
        return encoded, left_out

    def _encode(self, data: np.ndarray, offsets: np.ndarray) -> Ragged:
        import awkward as ak
        import gigatoken

        unspaced = len(data) > _LONG_WORD_BYTES * np.count_nonzero(data == ord(" "))
        self._bytes_since_load += len(data) * (_UNSPACED_WEIGHT if unspaced else 1)
        if self._loaded is None or self._bytes_since_load > _RELOAD_AFTER_BYTES:
            self._loaded, self._bytes_since_load = None, 0
            self._loaded = gigatoken.Tokenizer.from_json(self._json.decode())
        characters = ak.contents.NumpyArray(data, parameters={"__array__": "char"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(offsets), characters, parameters={"__array__": "string"}
        )
        encoded = self._loaded.encode_batch(ak.Array(strings)).layout
        return Ragged(np.asarray(encoded.content.data), np.diff(encoded.offsets.data))


def _suits_byte_level(config: dict[str, Any]) -> bool:
    model, normalizers = config["model"], normalizer_steps(config)
    if normalizers not in ([], [{"type": "NFC"}]):
        return False
    match pre_tokenizer_steps(config):
        case [{"type": "ByteLevel", "use_regex": True}]:
            return True
        case [
            {"type": "Digits"},
            {"type": "ByteLevel", "use_regex": True, "add_prefix_space": False},
        ]:
            return not (normalizers or model["ignore_merges"] or _has_digit(model["merges"]))
        case [
            {"type": "Split", "pattern": {"Regex": _}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
        ]:
            return True  # it refuses a pattern that it does not know
    return False


def _suits_byte_fallback(config: dict[str, Any]) -> bool:
    """Return True if spaces are marked in one of the ways that Llama's tokenizers use."""
    if config["model"]["ignore_merges"]:
        return False
    match pre_tokenizer_steps(config):
        case []:
            return normalizer_steps(config) in _LLAMA_NORMALIZERS
        case [{"type": "Metaspace", "replacement": "▁"}]:
            return not normalizer_steps(config)
    return False


def _matches_added_tokens_alike(config: dict[str, Any]) -> bool:
    """Return True if gigatoken finds the added tokens where `tokenizers` does.

    gigatoken looks for them all at once, in the raw text. `tokenizers` looks for some before it
    normalizes, and for the others afterwards.
    """
    tokens = config["added_tokens"]
    normalized = {token["normalized"] for token in tokens if not token["special"]}
    needs_two_passes = len(normalized) > 1 or (True in normalized and normalizer_steps(config))
    strips = any(token["lstrip"] or token["rstrip"] for token in tokens)
    has_outer_space = any(token["content"] != token["content"].strip() for token in tokens)
    needs_word_ends = any(token["single_word"] for token in tokens)
    return not (needs_two_passes or (strips and has_outer_space) or needs_word_ends)


def _has_digit(merges: list[list[str]]) -> bool:
    return bool(re.search("[0-9]", "".join(map("".join, merges))))
