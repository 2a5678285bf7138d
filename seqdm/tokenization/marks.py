"""Combining marks, such as the vowel signs of Indic scripts, at which GPT-2's rule splits words."""

import json

import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Regex, pre_tokenizers

from seqdm.tokenization.standard import StandardEncoder
from seqdm.tokenization.vocabulary import Vocabulary

# Above this share of the characters, marks are kept. News has 28% in Hindi and 0.6% in Arabic.
NOTABLE_SHARE = 0.01
# The rule of OpenAI's o200k, to the letter: gigatoken takes no pattern of one's own.
_LEAD, _CLITIC = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_PATTERN = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CLITIC}|{_LEAD}{_UPPER}+{_LOWER}*{_CLITIC}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_ROWS = 5000


def share_of_marks(texts: pa.Array | pa.ChunkedArray) -> float:
    """Of those after a letter, in rows spread over the texts."""
    some = texts[:: len(texts) // _ROWS + 1]
    marks = pc.sum(pc.count_substring_regex(some, r"\pL\pM")).as_py()
    return marks / pc.sum(pc.utf8_length(some)).as_py() if marks else 0.0


def word_splitter(keep_marks: bool) -> pre_tokenizers.PreTokenizer:
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not keep_marks)
    if not keep_marks:
        return to_bytes
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_PATTERN), "isolated"), to_bytes])


def splits_at_marks(vocabulary: Vocabulary, side: str) -> bool:
    encoder = vocabulary.encoder(side)
    splitter = isinstance(encoder, StandardEncoder) and encoder.standard.pre_tokenizer
    return isinstance(splitter, pre_tokenizers.ByteLevel) and splitter.use_regex


def keeps_marks(vocabulary: Vocabulary) -> bool:
    return any(json.dumps(_PATTERN) in text for text in vocabulary.tokenizers.values())
