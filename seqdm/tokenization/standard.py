"""Encode by a tokenizer.json: with `tokenizers`, or with gigatoken while the two agree."""

import json
import os
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models

from seqdm.errors import SeqdmError, log
from seqdm.tokenization.encoder import Encoded, Encoder, hidden_name, with_rows
from seqdm.tokenization.recent import rows_with_recent_characters

CHECKED_ROWS = 96
# Below this, loading a second encoder costs more than it saves.
_FAST_FROM_BYTES = 100_000
# gigatoken remembers every word it has met, so it is loaded afresh to keep memory flat.
_RELOAD_AFTER_BYTES = 192 << 20


class StandardEncoder(Encoder):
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
    def ids(self) -> dict[str, int]:
        return self.standard.get_vocab()

    @cached_property
    def specials(self) -> dict[str, int]:
        added = self.standard.get_added_tokens_decoder().items()
        return {token.content: number for number, token in added if token.special}

    @property
    def whole_words(self) -> bool:
        return isinstance(self.standard.model, models.WordLevel)

    def token_id(self, token: str) -> int | None:
        return self.standard.token_to_id(token)

    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]:
        return self.standard.decode_batch(rows, skip_special_tokens=not keep_specials)

    def with_specials(self, tokens: list[str]) -> str:
        tokenizer = Tokenizer.from_str(self._json)
        tokenizer.add_special_tokens(tokens)
        if min(map(tokenizer.token_to_id, tokens)) < self.size:
            raise SeqdmError(f"The vocabulary's ids have gaps. List {tokens} in its file instead.")
        return tokenizer.to_str()

    @cached_property
    def _literal_json(self) -> str:
        # Renaming the special tokens hides them from the model's own vocabulary too, where word
        # and unigram models would find them whatever `encode_special_tokens` says.
        config = json.loads(self._json)
        hidden = {token: hidden_name(number) for token, number in self.specials.items()}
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
        return super().encode(texts)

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
            ids, lengths = with_rows((ids, lengths), recent, super().encode(texts.take(recent)))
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


def _bytes(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[2], np.uint8)


def _offsets(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int64)[texts.offset : texts.offset + len(texts) + 1]
