"""Encode T5's and XLM-R's kind of unigram model with tokie.

It runs the tokenizer's own normalizing table, and adds up the same scores in the same order as
`tokenizers` does. The two differ in what counts as white space, so such rows are left out.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from seqdm.ragged import Ragged
from seqdm.tokenizer.encoders.encoder import HIDDEN_START
from seqdm.tokenizer.encoders.shortcuts import pre_tokenizer_steps, rows_with_new_characters

_UNK_PENALTY = 10  # `tokenizers` scores an unknown character this far below the rarest piece
_LEFT_OUT = rf"[▁\x85{HIDDEN_START}]"


class Tokie:
    """The shortcut for unigram models that were converted from SentencePiece."""

    name = "tokie"

    def __init__(self, config: dict[str, Any]) -> None:
        """`config` is a tokenizer.json that it `suits`."""
        self._config = config

    @staticmethod
    def suits(config: dict[str, Any]) -> bool:
        """Return True if the tokenizer has exactly the steps of T5's and XLM-R's."""
        match config["normalizer"], pre_tokenizer_steps(config), config["model"]:
            case (
                {"type": "Precompiled"},
                [
                    {"type": "WhitespaceSplit"},
                    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
                ],
                {"type": "Unigram", "byte_fallback": False, "unk_id": int(), "vocab": vocab},
            ):
                has_plain_added = not all(token["special"] for token in config["added_tokens"])
                return not has_plain_added and _are_regular([piece for piece, _ in vocab])
        return False

    def encode(self, texts: pa.Array) -> tuple[Ragged, np.ndarray]:
        ids, lengths = self._loaded.encode_batch_flat(texts.to_pylist(), False)
        encoded = Ragged(ids, lengths.astype(np.int64))
        left_out = np.asarray(pc.match_substring_regex(texts, _LEFT_OUT))
        # It gives a lone ▁ for a row of which normalizing leaves nothing.
        left_out = left_out | (encoded.lengths <= 1)
        return encoded, np.union1d(np.flatnonzero(left_out), rows_with_new_characters(texts))

    @cached_property
    def _loaded(self) -> Any:
        import tokie

        model = self._config["model"]
        vocab = list(model["vocab"])
        lowest = min(score for _, score in vocab)
        vocab[model["unk_id"]] = [vocab[model["unk_id"]][0], lowest - _UNK_PENALTY]
        # tokie reads unk's score only if there is a byte piece, so add one that UTF-8 never has.
        vocab.append(["<0xFF>", lowest])
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "tokenizer.json")
            file.write_bytes(to_json(self._config | {"model": model | {"vocab": vocab}}))
            return tokie.Tokenizer.from_json(str(file))


def _are_regular(pieces: list[str]) -> bool:
    """Return True if each character of a piece is a piece too, and ▁ only ever starts a piece."""
    text = "\n".join(piece for piece in pieces if HIDDEN_START not in piece)
    single_characters = {piece for piece in pieces if len(piece) == 1}
    has_characters = set(text) - {"\n"} <= single_characters
    marks, marks_at_starts = text.count("▁"), f"\n{text}".count("\n▁")
    return has_characters and marks > 0 and marks == marks_at_starts
