"""The record of everything that maps text to ids and back. It travels in checkpoints."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.hashing import digest_value
from seqdm.tokenization.encoder import Encoder
from seqdm.tokenization.pieces import MARK, PieceEncoder
from seqdm.tokenization.standard import StandardEncoder

_USUAL_NAMES = {
    "bos": ("<bos>", "[bos]", "<s>", "<sos>", "<|begin_of_text|>"),
    "eos": ("<eos>", "[eos]", "</s>", "<|endoftext|>", "<|end_of_text|>"),
    "pad": ("<pad>", "[pad]"),
    "unk": ("<unk>", "[unk]"),
}
# Left out of a state while they are empty, so that released fingerprints hold.
_NEWER = ("chat_template", "cues", "thinned")
# These alter no id.
_REMARKS = ("cues", "thinned")


def make_encoder(stored: str) -> Encoder:
    return PieceEncoder(stored) if stored.startswith(MARK) else StandardEncoder(stored)


def find_roles(tokens: Iterable[str], chosen: dict[str, str] | None) -> dict[str, str]:
    """Which of `tokens` is bos, eos, pad and unk: as chosen, or else by its usual names."""
    roles: dict[str, str] = {}
    for token in tokens:
        for role, names in _USUAL_NAMES.items():
            if token.lower() in names:
                roles.setdefault(role, token)
    return roles | (chosen or {})


@dataclass(kw_only=True)
class Vocabulary:
    """Plain values only: `state()` is stored as JSON and loaded with `weights_only`."""

    tokenizers: dict[
        str, str
    ]  # tokenizer.json or `pieces.stored_form`, under "joint" or under each side
    sizes: dict[str, int]
    bos_id: int | None
    eos_id: int
    pad_id: int
    unk_id: int | None
    # A source is head + tokens + tail. A target is decoder_start + head + tokens + tail.
    source_head: list[int]
    target_head: list[int]
    tail: list[int]
    delimiter: str | None = None
    source_prefix: str = ""
    source_suffix: str | None = None
    language_codes: dict[str, str] = field(default_factory=dict)
    code_position: str | None = None  # "first" as in NLLB, or "last" as in mBART-25
    factors: dict[str, list[str]] = field(default_factory=dict)  # labels in id order
    chat_template: str | None = None
    # Under "tag" and "prompt", those of training, if every corpus had one.
    cues: dict[str, list[str]] = field(default_factory=dict)
    thinned: bool = False  # whether it was trained on less text, for want of spaces

    def state(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if value or name not in _NEWER}

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Vocabulary, **self.state()), ()

    @cached_property
    def fingerprint(self) -> str:
        return digest_value(
            {name: value for name, value in self.state().items() if name not in _REMARKS}
        )

    @cached_property
    def encoding_fingerprint(self) -> str:
        """Of what decides the stored ids. Framing is added only when a batch is built."""
        return digest_value([self.tokenizers, self.factors, self.delimiter])

    @cached_property
    def _encoders(self) -> dict[str, Encoder]:
        return {key: make_encoder(text) for key, text in self.tokenizers.items()}

    def _key(self, side: str) -> str:
        if side not in ("source", "target"):
            raise SeqdmError(f"side={side!r} must be 'source' or 'target'.")
        return "joint" if "joint" in self.tokenizers else side

    def size(self, side: str) -> int:
        return self.sizes[self._key(side)]

    def encoder(self, side: str) -> Encoder:
        return self._encoders[self._key(side)]

    def token_id(self, token: str, side: str, purpose: str) -> int:
        found = self.encoder(side).token_id(token)
        if found is None:
            raise SeqdmError(
                f"The tokenizer has no token {token!r} for {purpose}. Use one that it has, or "
                f"add it with Tokenization(add_tokens=[{token!r}])."
            )
        return found

    def encode(self, texts: Iterable[str], side: str) -> list[list[int]]:
        if isinstance(texts, str):
            raise SeqdmError("encode takes a list of strings. For one, use encode([text])[0].")
        return self.encoder(side).encode_list(list(texts))

    def decode(self, rows: Any, side: str) -> list[str]:
        encoder = self.encoder(side)
        special, eos = encoder.special_ids, self.eos_id
        # BART, M2M100 and fairseq have a bos, and yet start the decoder with eos.
        starts_with_eos = self.bos_id not in (None, eos) and self.target_head[0] == eos
        kept = []
        for row in rows.tolist() if hasattr(rows, "tolist") else rows:
            if isinstance(row, int | np.integer):
                raise SeqdmError("decode takes rows of ids. For one, use decode([row])[0].")
            ids = row.tolist() if hasattr(row, "tolist") else list(row)
            if len(ids) > 1 and ids[0] == eos != ids[1] and (starts_with_eos or ids[1] in special):
                ids = ids[1:] if ids[1] != self.pad_id else []
            if self.eos_id in ids:
                ids = ids[: ids.index(self.eos_id)]
            kept.append([token for token in ids if token >= 0 and token not in special])
        if self.delimiter is None:
            return encoder.decode(kept)
        words = (encoder.decode([[token] for token in ids]) for ids in kept)
        return [self.delimiter.join(filter(None, row)) for row in words]
