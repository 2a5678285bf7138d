"""Which special ids surround a corpus's tokens in a batch."""

from dataclasses import dataclass

import numpy as np

from seqdm.batching.options import Batching
from seqdm.corpus.request import Request
from seqdm.errors import SeqdmError
from seqdm.tokenization.vocabulary import Vocabulary, fill_languages


@dataclass(frozen=True)
class Frame:
    """Each side is head + tokens + tail.

    An encoder-decoder target gives the decoder's input without its last id and the labels without
    its first. A decoder-only row is the source and then the target.
    """

    heads: dict[str, list[int]]
    tails: dict[str, list[int]]
    decoder_only: bool
    loss_on_all: bool
    labelled: bool

    def extra(self, side: str) -> int:
        """The columns that special ids take."""
        shifted = side == "target" and self.labelled and not self.decoder_only
        return len(self.heads[side]) + len(self.tails[side]) - shifted

    def first_label(self, source: np.ndarray) -> np.ndarray:
        """The first column of a decoder-only row whose next token counts in the loss."""
        return np.zeros_like(source) if self.loss_on_all else np.maximum(source - 1, 0)

    def extents(
        self, source_tokens: np.ndarray, target_tokens: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source columns, target columns and labels."""
        source = source_tokens + self.extra("source")
        target = target_tokens + self.extra("target")
        if not self.decoder_only:
            return source, target, target * self.labelled
        row = np.maximum(source + target, 1)
        return np.zeros_like(row), row, (row - 1 - self.first_label(source)) * self.labelled


def make_frame(vocabulary: Vocabulary, request: Request, batching: Batching) -> Frame:
    decoder_only, labelled = batching.layout == "decoder_only", request.split != "predict"
    heads = {"source": vocabulary.source_head, "target": vocabulary.target_head}
    tails = {"source": vocabulary.tail, "target": vocabulary.tail}
    if vocabulary.code_position is not None:
        if decoder_only:
            raise SeqdmError("Language codes need Batching(layout='encoder_decoder').")
        eos = vocabulary.eos_id
        source, target = (
            _code(vocabulary, str(lang)) for lang in (request.source_lang, request.target_lang)
        )
        if vocabulary.code_position == "first":
            heads = {"source": [source], "target": [eos, target]}
            tails = {"source": [eos], "target": [eos]}
        else:
            heads = {"source": [], "target": [target]}
            tails = {"source": [eos, source], "target": [eos, target]}
    if tag := request.corpus.tag:
        purpose = f"the tag of {request.name}"
        heads["source"] = [*heads["source"], vocabulary.token_id(tag, "source", purpose)]
    if vocabulary.source_suffix is not None:
        text = fill_languages(vocabulary.source_suffix, request.source_lang, request.target_lang)
        encoder = vocabulary.encoder("source")
        suffix = encoder.encode_list([encoder.with_control_tokens(text)])[0]
        tails["source"] = suffix if decoder_only else suffix + tails["source"]
    if request.source_lang is None:
        heads, tails["source"] = {"source": [], "target": heads["source"]}, []
    elif decoder_only:
        heads["target"] = []
    if not labelled:
        tails["target"] = []
    return Frame(heads, tails, decoder_only, batching.loss_on == "all", labelled)


def _code(vocabulary: Vocabulary, lang: str) -> int:
    token = vocabulary.language_codes.get(lang, lang)
    found = vocabulary.tokenizer("source").token_to_id(token)
    if found is None or found not in vocabulary.encoder("source").special_ids:
        raise SeqdmError(
            f"The tokenizer has no language code {token!r} for {lang!r}. Name it, as in "
            "Tokenization(language_codes={'de': 'deu_Latn'})."
        )
    return found
