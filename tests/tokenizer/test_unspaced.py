"""Text without spaces trains the tokenizer on a thinner sample."""

import random

import pyarrow as pa
import pytest

from seqdm.tokenizer.training import unspaced_bytes
from tests.harness import assert_goes_on, run
from tests.support import module_of, prepared, random_pairs, write_pairs

SHARE = "seqdm.tokenizer.training._UNSPACED_SHARE"


def japanese(between=""):
    draw = random.Random(0)
    words = ["".join(draw.choices("日本語のテキストを読む", k=3)) for _ in range(40)]
    return [(between.join(draw.choices(words, k=6)), target) for _, target in random_pairs(600)]


def tokenizers(pairs, cache, **options):
    module = module_of(pairs, cache_dir=cache, tokenization={"vocab_size": 400, **options})
    return prepared(module).vocabulary.tokenizers


@pytest.mark.parametrize(
    ("text", "unspaced"),
    [
        ("これは日本語のテキストです", True),
        ("ภาษาไทยเขียนโดยไม่เว้นวรรคระหว่างคำ", True),
        ("これ は 日本語 の テキスト です", False),
        ("ภาษา ไทย เขียน โดย ไม่ เว้นวรรค ระหว่าง คำ", False),
        ("പ്രവർത്തിച്ചുകൊണ്ടിരിക്കുകയായിരുന്നു", False),
        ("https://example.org/Donaudampfschifffahrtsgesellschaft", False),
    ],
)
def test_what_counts_as_unspaced(text, unspaced):
    assert unspaced_bytes(pa.chunked_array([[text] * 3])) == 3 * len(text.encode()) * unspaced


def test_only_a_tokenizer_of_unspaced_text_changes(monkeypatch):
    whole, spaced = tokenizers(japanese(), "a", joint=False), tokenizers(japanese(" "), "a")
    monkeypatch.setattr(SHARE, 1e-4)
    thin = tokenizers(japanese(), "b", joint=False)
    assert thin["source"] != whole["source"]
    assert thin["target"] == whole["target"]
    assert tokenizers(japanese(" "), "b") == spaced
    assert tokenizers(japanese(), "a", joint=False) == whole  # a cache keeps what it has


def test_a_checkpoint_keeps_a_tokenizer_of_the_whole_sample(monkeypatch):
    write_pairs("train", japanese())
    whole = run("whole", {"cache_dir": "a"}, every=3)
    monkeypatch.setattr(SHARE, 1e-4)
    resumed = run("resumed", {"cache_dir": "b"}, resume="whole-saved/step=3.ckpt")
    assert_goes_on(resumed, whole, 3)
