import gzip

import pytest

from seqdm.tokenizer.encoders.tokie import Tokie
from tests.support import module_of, prepared
from tests.tokenizer.odd_text import (
    check_exact,
    encoder_of,
    every_character,
    lines_to_train_on,
    odd_lines,
    shortcut_of,
)

pytest.importorskip("tokie")
T5, XLMR = "google-t5/t5-small", "FacebookAI/xlm-roberta-base"


@pytest.mark.parametrize("name", [T5, XLMR])
def test_odd_text_and_every_character(name):
    lines = [*odd_lines(6000), *odd_lines(12000, odd_share=0.7)]
    # Among repeated letters, two ways to split a word often have the same score.
    lines += [f"{letter * count} a{letter * count}" for letter in "Po0.-" for count in range(40)]
    lines += [f"{one}a{one} {one}{one} b {one}" for one in every_character()]
    check_exact(encoder_of(pretrained=name), Tokie, lines, 0.4)


def test_news_in_a_hundred_languages(public_data):
    texts = (gzip.decompress(path.read_bytes()) for path in public_data.glob("ntrex100/*.gz"))
    lines = [line for text in texts for line in text.decode().split("\n")[:100]]
    check_exact(encoder_of(pretrained=XLMR), Tokie, lines, 0.95)


def test_it_is_not_given_other_unigram_tokenizers():
    pairs = [(line, "a") for line in lines_to_train_on(300)]
    own = prepared(module_of(pairs, tokenization={"kind": "unigram", "vocab_size": 400}))
    assert shortcut_of(own.vocabulary.encoder("source"), Tokie) is None
