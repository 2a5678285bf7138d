"""Run a SentencePiece model, whose pieces a toolkit's dictionary may have renumbered."""

import base64
import json
import re
from functools import cached_property
from typing import Any

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.tokenizer.encoders.encoder import HIDDEN_START, Encoder, hidden_name

# A stored form starts with this, and a tokenizer.json does not.
STORED_PREFIX = '{"sentencepiece": '
_HIDDEN = re.compile(hidden_name(r"(\d+)"))
_MARIAN_CODE = re.compile(r">>.*?<<")


def stored_form(model: bytes, ids: dict[str, int], specials: list[str], **more: Any) -> str:
    """Return the JSON text under which a Vocabulary holds a SentencePiece model.

    `more` has `unk`, and may have `plain_added`, and `leading_codes` for Marian's `>>fr<<`.
    """
    encoded = base64.b64encode(model).decode()
    return json.dumps({"sentencepiece": encoded, "ids": ids, "specials": specials, **more})


def load_processor(model: bytes, name: object = "The SentencePiece model") -> Any:
    """Return the library's processor for a model. `name` is for the error message."""
    from sentencepiece import SentencePieceProcessor

    try:
        loaded = SentencePieceProcessor()
        loaded.LoadFromSerializedProto(model)
        return loaded
    except RuntimeError:
        raise SeqdmError(f"{name} is no SentencePiece model. Name its .model file.") from None


class PieceEncoder(Encoder):
    """An Encoder for a SentencePiece model. Its stored form comes from `stored_form`."""

    bytes_at_once = 1 << 16  # a tenth quicker than the default, as the lists stay in the CPU cache

    def __init__(self, stored: str) -> None:
        super().__init__(stored)
        self._config = json.loads(stored)
        self.model = base64.b64decode(self._config["sentencepiece"])
        self._unk_id = self.ids[self._config["unk"]]

    @property
    def ids(self) -> dict[str, int]:
        return self._config["ids"]

    @cached_property
    def specials(self) -> dict[str, int]:
        return {token: self.ids[token] for token in self._config["specials"]}

    @property
    def plain_added(self) -> dict[str, dict[str, bool]]:
        """The added tokens that are not special, so that a text can spell them, with options."""
        return self._config.get("plain_added", {})

    @property
    def added(self) -> dict[str, int]:
        return self.specials | {token: self.ids[token] for token in self.plain_added}

    @cached_property
    def _plain_added_pattern(self) -> re.Pattern[str]:
        # Hidden names come first, so that no added token is found inside one.
        patterns = [_HIDDEN.pattern]
        for token in sorted(self.plain_added, key=len, reverse=True):
            escaped, single_word = re.escape(token), self.plain_added[token]["single_word"]
            patterns.append(rf"(?<![^ ]){escaped}(?![^ ])" if single_word else escaped)
        return re.compile("|".join(patterns))

    def _hide_plain_added(self, text: str) -> str:
        """Give the plain added tokens their hidden names, so that they are encoded whole."""
        return self._plain_added_pattern.sub(
            lambda match: match[0] if match[1] else hidden_name(self.ids[match[0]]), text
        )

    @cached_property
    def library(self) -> Any:
        return load_processor(self.model)

    @cached_property
    def pieces(self) -> list[str]:
        return self.library.id_to_piece(list(range(len(self.library))))

    @cached_property
    def _ids_of_pieces(self) -> list[int]:
        return list(map(self._id_in_text, self.pieces))

    @cached_property
    def _renumbers(self) -> bool:
        """True if any text gets other ids than the library's."""
        is_control = self.library.is_control
        keeps_ids = all(
            new == old or is_control(old) for old, new in enumerate(self._ids_of_pieces)
        )
        only_in_dictionary = self.ids.keys() - self.pieces - self.added.keys()
        return not keeps_ids or bool(only_in_dictionary)

    def _id_in_text(self, piece: str) -> int:
        """Return the id of a piece that a text spells. A special token's spelling is unk."""
        return self._unk_id if piece in self.specials else self.ids.get(piece, self._unk_id)

    @cached_property
    def _token_of_id(self) -> dict[int, str]:
        return {token_id: token for token, token_id in self.ids.items()}

    def encode_list(self, texts: list[str]) -> list[list[int]]:
        try:
            texts = list(map(self._hide_plain_added, texts)) if self.plain_added else texts
            rows = self.library.encode(texts)
        except (TypeError, RuntimeError):
            raise SeqdmError("Only strings of valid Unicode can be encoded.") from None
        if self._renumbers:
            unk, ids = self.library.unk_id(), self._ids_of_pieces
            rows = [
                self._encode_by_spelling(text) if unk in row else [ids[piece] for piece in row]
                for text, row in zip(texts, rows, strict=True)
            ]
        for index, text in enumerate(texts):
            if HIDDEN_START in text or text.startswith(">>"):
                rows[index] = self._encode_by_spelling(text)
        return rows

    def _encode_by_spelling(self, text: str) -> list[int]:
        """Encode one text the slow way. A dictionary may know a piece that the model does not."""
        ids = []
        for index, part in enumerate(_HIDDEN.split(text)):
            if index % 2:  # the id within a hidden name
                ids.append(int(part))
                continue
            code = self._config.get("leading_codes") and _MARIAN_CODE.match(part)
            pieces = self.library.encode(part[code.end() :] if code else part, out_type=str)
            ids += map(self._id_in_text, [code[0], *pieces] if code else pieces)
        return ids

    def token_starts(self, texts: list[str]) -> list[list[int]]:
        starts = []
        for text, pieces in zip(texts, self.library.encode(texts, out_type=str), strict=True):
            # Count back from the end, since the first piece has a space that the text lacks.
            from_end = np.cumsum([len(piece) for piece in reversed(pieces)])[::-1]
            starts.append((len(text) - from_end).clip(0).tolist())
        return starts

    def decode(self, rows: list[list[int]], *, keep_specials: bool = False) -> list[str]:
        token_of = self._token_of_id
        tokens = ([token_of[token_id] for token_id in row if token_id in token_of] for row in rows)
        if keep_specials:
            return ["".join(row).replace("▁", " ") for row in tokens]
        # No id shows whether a space stood before an added word, and usually one did.
        spaced = {token: f"▁{token}" for token in self.plain_added}
        pieces = (
            [spaced.get(token, token) for token in row if token not in self.specials]
            for row in tokens
        )
        # The library leaves the ▁ in a piece that only the other side's model has.
        return [self.library.decode_pieces(row).replace("▁", " ").lstrip(" ") for row in pieces]

    def with_specials(self, tokens: list[str]) -> str:
        ids = self.ids | {token: token_id for token_id, token in enumerate(tokens, self.size)}
        return json.dumps(self._config | {"ids": ids, "specials": [*self.specials, *tokens]})
