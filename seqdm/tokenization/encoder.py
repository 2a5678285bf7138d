"""Encode text in bulk. `tokenizers` is the authority; gigatoken stands in while it agrees."""

import json
import os
import re
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from seqdm.errors import SeqdmError, log
from seqdm.tokenization.recent import rows_with_recent_characters

CHECKED_ROWS = 96
# Below this, loading a second encoder costs more than it saves.
_FAST_FROM_BYTES = 100_000
# gigatoken remembers every word it has met, so it is loaded afresh to keep memory flat.
_RELOAD_AFTER_BYTES = 192 << 20
_SLOW_ROWS = 4096

# Flat ids, and how many belong to each text.
Encoded = tuple[np.ndarray, np.ndarray]


class Encoder:
    """Encodes text as text: a literal `<eos>` in it never becomes the control id."""

    def __init__(self, tokenizer_json: str) -> None:
        self._json = tokenizer_json
        self._trust_fast = os.environ.get("SEQDM_ENCODER") != "tokenizers"
        self._fast: Any = None
        self._fast_bytes = 0

    @cached_property
    def standard(self) -> Tokenizer:
        """The tokenizer as it is saved."""
        return Tokenizer.from_str(self._json)

    @cached_property
    def size(self) -> int:
        return max(self.literal.get_vocab().values()) + 1

    @cached_property
    def token_sizes(self) -> np.ndarray:
        """By id, the characters of each token, which in a byte-level vocabulary are bytes."""
        ids = self.literal.get_vocab()
        sizes = np.zeros(max(ids.values()) + 1, np.uint8)
        sizes[list(ids.values())] = np.minimum(list(map(len, ids)), 255)
        sizes[list(self.special_ids)] = 1
        return sizes

    @cached_property
    def _specials(self) -> dict[str, int]:
        added = json.loads(self._json)["added_tokens"]
        return {token["content"]: token["id"] for token in added if token["special"]}

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(self._specials.values())

    @cached_property
    def _literal_json(self) -> str:
        # Renaming the special tokens hides them from the model's own vocabulary too, where word
        # and unigram models would find them whatever `encode_special_tokens` says.
        config = json.loads(self._json)
        hidden = {token: _hidden_name(number) for token, number in self._specials.items()}
        for token in config["added_tokens"]:
            if token["special"]:
                token.update(content=hidden[token["content"]], normalized=False)
        model = config["model"]
        if isinstance(model["vocab"], dict):
            model["vocab"] = {hidden.get(token, token): at for token, at in model["vocab"].items()}
        else:
            model["vocab"] = [[hidden.get(token, token), score] for token, score in model["vocab"]]
        if model.get("unk_token") in hidden:
            model["unk_token"] = hidden[model["unk_token"]]
        if "merges" in model:
            model["merges"] = [
                pair for pair in model["merges"] if hidden.keys().isdisjoint((*pair, "".join(pair)))
            ]
        return json.dumps(config | {"post_processor": None})

    @cached_property
    def literal(self) -> Tokenizer:
        return Tokenizer.from_str(self._literal_json)

    def with_control_tokens(self, prompt: str) -> str:
        """A prompt comes from the settings, not the corpus, so special tokens in it do count."""
        if not prompt or not self._specials:
            return prompt
        pattern = "|".join(map(re.escape, sorted(self._specials, key=len, reverse=True)))
        return re.sub(pattern, lambda found: _hidden_name(self._specials[found[0]]), prompt)

    def encode_list(self, texts: list[str]) -> list[list[int]]:
        try:
            encodings = self.literal.encode_batch_fast(texts, add_special_tokens=False)
        except TypeError:
            raise SeqdmError("Only strings of valid Unicode can be encoded.") from None
        except Exception as error:  # tokenizers raises no narrower type
            raise SeqdmError(
                f"The tokenizer cannot encode the text ({error}). Give its vocabulary an unknown "
                "token."
            ) from None
        return [encoding.ids for encoding in encodings]

    def encode(self, texts: pa.Array) -> Encoded:
        if self._trust_fast and (self._fast is not None or texts.nbytes >= _FAST_FROM_BYTES):
            encoded = self._try_fast(texts)
            if encoded is not None:
                return encoded
            self._trust_fast, self._fast = False, None
        return self._encode_slowly(texts)

    def _encode_slowly(self, texts: pa.Array) -> Encoded:
        ids, lengths = [np.zeros(0, np.uint32)], [np.zeros(0, np.int64)]
        for start in range(0, len(texts), _SLOW_ROWS):
            rows = self.encode_list(texts[start : start + _SLOW_ROWS].to_pylist())
            ids.append(np.fromiter(chain.from_iterable(rows), np.uint32))
            lengths.append(np.fromiter(map(len, rows), np.int64))
        return np.concatenate(ids), np.concatenate(lengths)

    def _try_fast(self, texts: pa.Array) -> Encoded | None:
        try:
            ids, offsets = self._encode_fast(texts)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a Rust panic is no Exception
            reason = str(error).partition("\n")[0]
            log.info("Encoding with tokenizers, as gigatoken cannot be used here: %s", reason)
            return None
        lengths = np.diff(offsets)
        recent = rows_with_recent_characters(_bytes(texts), _offsets(texts))
        if len(recent):
            ids, lengths = _replace_rows(
                ids, lengths, recent, self._encode_slowly(texts.take(recent))
            )
            offsets = np.concatenate([[0], np.cumsum(lengths)])
        spread = np.linspace(0, len(texts) - 1, CHECKED_ROWS).astype(np.int64)
        # The most finely split rows hold the rarest characters, where encoders differ first.
        density = lengths / (np.diff(_offsets(texts)) + 8)
        rows = np.union1d(spread, np.argsort(density)[-CHECKED_ROWS // 3 :])
        for row, expected in zip(rows, self.encode_list(texts.take(rows).to_pylist()), strict=True):
            if ids[offsets[row] : offsets[row + 1]].tolist() != expected:
                log.warning(
                    "Encoding with tokenizers, as gigatoken differs from it on %.80r",
                    texts[row].as_py(),
                )
                return None
        return ids, lengths

    def _encode_fast(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        import awkward as ak
        import gigatoken

        self._fast_bytes += texts.nbytes
        if self._fast is None or self._fast_bytes > _RELOAD_AFTER_BYTES:
            self._fast, self._fast_bytes = None, 0
            self._fast = gigatoken.Tokenizer.from_json(self._literal_json)
        characters = ak.contents.NumpyArray(_bytes(texts), parameters={"__array__": "char"})
        strings = ak.contents.ListOffsetArray(
            ak.index.Index64(_offsets(texts)), characters, parameters={"__array__": "string"}
        )
        encoded = self._fast.encode_batch(ak.Array(strings)).layout
        return np.asarray(encoded.content.data), np.asarray(encoded.offsets.data)


def _replace_rows(ids: np.ndarray, lengths: np.ndarray, rows: np.ndarray, new: Encoded) -> Encoded:
    replaced, new_lengths = np.zeros(len(lengths), bool), lengths.copy()
    replaced[rows], new_lengths[rows] = True, new[1]
    slots = np.repeat(replaced, new_lengths)
    merged = np.empty(len(slots), ids.dtype)
    merged[slots], merged[~slots] = new[0], ids[np.repeat(~replaced, lengths)]
    return merged, new_lengths


def _bytes(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[2], np.uint8)


def _offsets(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int64)[texts.offset : texts.offset + len(texts) + 1]


def _hidden_name(token_id: int) -> str:
    return f"\uf8f0seqdm-7c41e9b05d3a-{token_id}\uf8f1"
