import pyarrow as pa
import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from seqdm.options.groups import Tokenization
from seqdm.tokenizer.encoders.wordwise import Wordwise
from seqdm.tokenizer.training import rank_words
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


@pytest.mark.parametrize("delimiter", [None, " ", "an"])
@pytest.mark.parametrize("least", [1, 3])
def test_words_are_ranked_as_tokenizers_ranks_them(delimiter, least, monkeypatch):
    monkeypatch.setattr("seqdm.tokenizer.training._MERGE_FROM", 10)
    lines = [*odd_lines(3000), *(f"a{chr(point)}b" for point in range(0x3100))]
    tokenizer = Tokenizer(models.WordLevel())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Split(delimiter, "removed")
        if delimiter
        else pre_tokenizers.WhitespaceSplit()
    )
    trainer = trainers.WordLevelTrainer(vocab_size=2000, min_frequency=least)
    tokenizer.train_from_iterator(lines, trainer)
    options = Tokenization(
        kind="word", vocab_size=2000, min_frequency=least, delimiter=delimiter, normalize="NFC"
    )
    texts = pa.array(lines, pa.large_string())
    columns = [texts[start : start + 500] for start in range(0, len(texts), 500)]
    assert rank_words(columns, options) == sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)
