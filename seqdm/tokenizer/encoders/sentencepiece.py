"""Encode with a SentencePiece model, whose pieces a toolkit may have given ids of its own."""

import base64
import json
import re
from functools import cached_property
from typing import Any

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.tokenizer.encoders.encoder import HIDDEN_START, Encoder, hidden_name

MARK = '{"sentencepiece": '
_HIDDEN = re.compile(hidden_name(r"(\d+)"))
_MARIAN_CODE = re.compile(r">>.*?<<")


def stored_form(model: bytes, ids: dict[str, int], specials: list[str], **more: Any) -> str:
    """`more` has `unk`, and perhaps `plain_added`, and `leading_codes` for Marian's `>>fr<<`."""
    encoded = base64.b64encode(model).decode()
    return json.dumps({"sentencepiece": encoded, "ids": ids, "specials": specials, **more})


def processor(model: bytes, name: object = "The SentencePiece model") -> Any:
    from sentencepiece import SentencePieceProcessor

    try:
        loaded = SentencePieceProcessor()
        loaded.LoadFromSerializedProto(model)
        return loaded
    except RuntimeError:
        raise SeqdmError(f"{name} is no SentencePiece model. Name its .model file.") from None


class PieceEncoder(Encoder):
    bytes_at_once = 1 << 16  # which is a tenth quicker here, as the lists stay in the CPU's cache

    def __init__(self, stored: str) -> None:
        super().__init__(stored)
        self._config = json.loads(stored)
        self.model = base64.b64decode(self._config["sentencepiece"])
        self._unk = self.ids[self._config["unk"]]

    @property
    def ids(self) -> dict[str, int]:
        return self._config["ids"]

    @cached_property
    def specials(self) -> dict[str, int]:
        return {token: self.ids[token] for token in self._config["specials"]}

    @property
    def plain_added(self) -> dict[str, dict[str, bool]]:
        """The added tokens that count wherever a text spells them, each with its options."""
        return self._config.get("plain_added", {})

    @property
    def added(self) -> dict[str, int]:
        return self.specials | {token: self.ids[token] for token in self.plain_added}

    @cached_property
    def _plain_pattern(self) -> re.Pattern[str]:
        patterns = (
            rf"(?<![^ ]){re.escape(token)}(?![^ ])" if options["single_word"] else re.escape(token)
            for token, options in sorted(self.plain_added.items(), key=lambda item: -len(item[0]))
        )
        return re.compile("|".join([_HIDDEN.pattern, *patterns]))

    def _hide_plain(self, text: str) -> str:
        """Spell the plain added tokens as control tokens are, so that they are taken whole."""
        return self._plain_pattern.sub(
            lambda found: found[0] if found[1] else hidden_name(self.ids[found[0]]), text
        )

    @cached_property
    def library(self) -> Any:
        return processor(self.model)

    @cached_property
    def pieces(self) -> list[str]:
        return self.library.id_to_piece(list(range(len(self.library))))

    @cached_property
    def _id_of_piece(self) -> list[int]:
        return list(map(self._id_as_text, self.pieces))

    @cached_property
    def _renumbers(self) -> bool:
        """Whether any text gets other ids than the library's."""
        control = self.library.is_control
        same = all(new == old or control(old) for old, new in enumerate(self._id_of_piece))
        return not same or bool(self.ids.keys() - self.pieces - self.added.keys())

    def _id_as_text(self, piece: str) -> int:
        return self._unk if piece in self.specials else self.ids.get(piece, self._unk)

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return {number: token for token, number in self.ids.items()}

    def encode_list(self, texts: list[str]) -> list[list[int]]:
        try:
            texts = list(map(self._hide_plain, texts)) if self.plain_added else texts
            rows = self.library.encode(texts)
        except (TypeError, RuntimeError):
            raise SeqdmError("Only strings of valid Unicode can be encoded.") from None
        if self._renumbers:
            unk, ids = self.library.unk_id(), self._id_of_piece
            pairs = zip(texts, rows, strict=True)
            rows = [
                self._encode_one(text) if unk in row else [ids[at] for at in row]
                for text, row in pairs
            ]
        for at, text in enumerate(texts):
            if HIDDEN_START in text or text.startswith(">>"):
                rows[at] = self._encode_one(text)
        return rows

    def _encode_one(self, text: str) -> list[int]:
        """Look pieces up by spelling: a dictionary may know one that this model does not."""
        ids = []
        for at, part in enumerate(_HIDDEN.split(text)):
            if at % 2:
                ids.append(int(part))
                continue
            code = self._config.get("leading_codes") and _MARIAN_CODE.match(part)
            pieces = self.library.encode(part[code.end() :] if code else part, out_type=str)
            ids += map(self._id_as_text, [code[0], *pieces] if code else pieces)
        return ids

    def token_starts(self, texts: list[str]) -> list[list[int]]:
        # Counted back from the end, since the first piece has a space that the text lacks.
        rows = zip(texts, self.library.encode(texts, out_type=str), strict=True)
        return [
            (len(text) - np.cumsum(list(map(len, pieces[::-1])))[::-1]).clip(0).tolist()
            for text, pieces in rows
        ]

    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]:
        if keep_specials:
            spelled = ("".join(self._tokens.get(token, "") for token in row) for row in rows)
            return [text.replace("▁", " ") for text in spelled]
        known = ([self._tokens[at] for at in row if at in self._tokens] for row in rows)
        # No id tells whether a space stood before an added word, and mostly one did.
        spaced = {token: f"▁{token}" for token in self.plain_added}
        pieces = (
            [spaced.get(one, one) for one in row if one not in self.specials] for row in known
        )
        # The library leaves the spaces of a piece that only the other side's model has.
        return [self.library.decode_pieces(row).replace("▁", " ").lstrip(" ") for row in pieces]

    def with_specials(self, tokens: list[str]) -> str:
        ids = self.ids | {token: at for at, token in enumerate(tokens, self.size)}
        return json.dumps(self._config | {"ids": ids, "specials": [*self.specials, *tokens]})
