import pytest
from tokenizers import Regex, normalizers, pre_tokenizers

from seqdm.tokenizer.encoders.wordwise import Wordwise
from tests.support import module_of, prepared
from tests.tokenizer.odd_text import (
    check_exact,
    encoder_of,
    lines_to_train_on,
    odd_lines,
    shortcut_of,
    trained,
)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "unigram"},
        {"kind": "unigram", "keep_marks": True, "normalize": "NFKC"},
        {"kind": "word"},
        {"kind": "word", "delimiter": " ", "normalize": "NFKC"},
    ],
)
def test_trained_tokenizers(options):
    lines = odd_lines(4000)
    pairs = [(line, "a") for line in lines_to_train_on(1500)]
    module = module_of(pairs, tokenization={"vocab_size": 700, **options})
    check_exact(prepared(module).vocabulary.encoder("source"), Wordwise, lines, 0.5)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "facebook/bart-large-cnn"])
def test_published_tokenizers(name):
    check_exact(encoder_of(pretrained=name), Wordwise, odd_lines(6000), 0.5)


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("last", [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")])
def test_normalizers_that_make_and_remove_spaces(scheme, last):
    normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC(), last])
    splitter = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    check_exact(trained(splitter, normalizer, ["<new>"]), Wordwise, odd_lines(3000), 0.5)


@pytest.mark.parametrize(
    "parts",
    [
        (None,),
        (pre_tokenizers.Metaspace(split=False),),
        (pre_tokenizers.Whitespace(), normalizers.Replace("n k", "")),
        (pre_tokenizers.Whitespace(), None, ["kan kan"]),
    ],
)
def test_a_tokenizer_that_may_cross_a_space_gets_whole_rows(parts):
    assert shortcut_of(trained(*parts), Wordwise) is None
