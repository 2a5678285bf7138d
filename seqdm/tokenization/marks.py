"""Combining marks, such as the vowel signs of Indic scripts, at which GPT-2's rule splits words."""

import pyarrow as pa
import pyarrow.compute as pc

from seqdm.tokenization.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenization.scripts import beyond_latin
from seqdm.tokenization.vocabulary import Vocabulary

# Above this share of the characters, marks are kept. News has 28% in Hindi and 0.6% in Arabic.
NOTABLE_SHARE = 0.01
_ROWS = 5000


def share_of_marks(texts: pa.Array | pa.ChunkedArray) -> float:
    """The share of the characters that are marks after a letter, in a sample of the texts."""
    some = texts[:: len(texts) // _ROWS + 1]
    marks = pc.sum(pc.count_substring_regex(beyond_latin(some), r"\pL\pM")).as_py()
    return marks / pc.sum(pc.utf8_length(some)).as_py() if marks else 0.0


def splits_at_marks(vocabulary: Vocabulary, side: str) -> bool:
    encoder = vocabulary.encoder(side)
    splitter = isinstance(encoder, JsonEncoder) and encoder.config["pre_tokenizer"]
    return bool(splitter and splitter["type"] == "ByteLevel" and splitter["use_regex"])
