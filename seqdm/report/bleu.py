"""BLEU as it suits a corpus, and the most of it that the tokenizer leaves a model to reach."""

import numpy as np
import regex
from sacrebleu.metrics import BLEU

from seqdm.batch.outputs import lossy_labels, references_of
from seqdm.characters import HAN, KANA, UNSPACED_ALPHABETS
from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import SeqdmError, warn
from seqdm.options.languages import code_of

_SCRIPT_SAMPLE = 200  # references that are read to find their script
# sacrebleu's own choices, and characters for other scripts that put no spaces between words.
_BLEU_TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_BLEU_TOKENIZERS |= dict.fromkeys(("th", "lo", "km", "my", "bo"), "char")
# For any other language, the first script that has more than this share of the references' letters
# decides. Japanese comes first with a low share, since it may be written mostly in Han characters.
_BY_SCRIPT = [
    (f"[{KANA}]", 0.1, "ja-mecab"),
    (r"\p{Hangul}", 0.3, "ko-mecab"),
    (HAN, 0.3, "zh"),
    (f"[{UNSPACED_ALPHABETS}]", 0.3, "char"),
]


def bleu_ceiling(corpus: EncodedCorpus) -> float | None:
    """Return the BLEU of a corpus's own labels, or None if the tokenizer loses nothing of them."""
    if not (labels := lossy_labels(corpus)):
        return None
    bleu = make_bleu(None, default_bleu_tokenizer(corpus))
    return bleu.corpus_score(labels, references_of(corpus)).score


def default_bleu_tokenizer(corpus: EncodedCorpus) -> str:
    """Return sacrebleu's tokenizer for the target's language or, if that is unknown, its script."""
    if tokenizer := _BLEU_TOKENIZERS.get(code_of(corpus.spec.target_lang) or ""):
        return tokenizer
    rows = np.arange(0, len(corpus), 1 + len(corpus) // _SCRIPT_SAMPLE)
    references = corpus.store.texts("target", rows)
    letters = "".join(regex.findall(r"[\p{L}\p{M}]+", " ".join(references)))
    for script, least_share, tokenizer in _BY_SCRIPT:
        if len(regex.findall(script, letters)) > least_share * len(letters):
            return tokenizer
    return "13a"


def make_bleu(given: str | None, default: str) -> BLEU:
    """Return BLEU with the given tokenizer. If a default one is missing, count characters."""
    tokenizer = given or default
    try:
        return BLEU(tokenize=tokenizer, force=True)
    except (RuntimeError, ImportError, OSError) as error:
        problem = f"BLEU's tokenizer {tokenizer} cannot be loaded: {' '.join(str(error).split())}"
        if given:
            raise SeqdmError(f"{problem} Or choose another bleu_tokenizer.") from None
        warn(f"{problem} Until then, BLEU counts characters.", stacklevel=2)
        return BLEU(tokenize="char", force=True)
