import random

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from seqdm.tokenization.encoders.encoder import hidden_name
from seqdm.tokenization.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenization.encoders.wordwise import Wordwise
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.training.counting import rank_words
from tests.support import WORDS, make_module, module_of, prepared

ODD = [
    *" \t\r\x00\x1c\x85\xa0\xad\xb4\xa8\u0301\u0600\u180e\u200b\u200d\u2028\u3000\ufeff\ufffd",
    *"▁.'`/-1İΣß日本ｶﾞहिำ🙂",
    *("  ", "'s", "''", "</s>", "<mask>", "<new>", ">>fr<<", "PPP", "ooooo", "x" * 70),
    hidden_name(1),
]


def odd_lines(count):
    draw = random.Random(0)

    def word():
        parts = draw.choices(WORDS, k=draw.randint(0, 2))
        while not parts or draw.random() < 0.15:
            parts.insert(draw.randint(0, len(parts)), draw.choice(ODD))
        return "".join(parts)

    return ["", " ", *(" ".join(word() for _ in range(draw.randint(1, 5))) for _ in range(count))]


def wordwise(encoder):
    return next((one for one in encoder.shortcuts() if isinstance(one, Wordwise)), None)


def check_exact(encoder, lines, least_share):
    """Without the spot checks, which would hide a fault by giving way."""
    shortcut, expected = wordwise(encoder), encoder.encode_list(lines)
    for start in (0, len(lines) // 2):  # the second time from its memory
        (ids, lengths), left = shortcut.encode(pa.array(lines, pa.large_string())[start:])
        rows = np.split(ids, np.cumsum(lengths)[:-1])
        for at in np.setdiff1d(np.arange(len(rows)), left):
            assert rows[at].tolist() == expected[start + at], repr(lines[start + at])
        assert 1 - len(left) / len(rows) >= least_share


def encoder_of(**tokenization):
    return prepared(make_module(None, tokenization=tokenization)).vocabulary.encoder("source")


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
    pairs = [(line, "a") for line in lines[:1500]]
    module = module_of(pairs, tokenization={"vocab_size": 700, **options})
    check_exact(prepared(module).vocabulary.encoder("source"), lines, 0.5)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "facebook/bart-large-cnn"])
def test_published_tokenizers(name):
    check_exact(encoder_of(pretrained=name), odd_lines(6000), 0.5)


def trained(splitter, normalizer=None, added=()):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=["<unk>", "</s>"])
    tokenizer.train_from_iterator(odd_lines(1000), trainer)
    tokenizer.add_tokens(list(added))
    return JsonEncoder(tokenizer.to_str())


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("last", [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")])
def test_normalizers_that_make_and_remove_spaces(scheme, last):
    normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC(), last])
    splitter = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    check_exact(trained(splitter, normalizer, ["<new>"]), odd_lines(3000), 0.5)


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
    assert wordwise(trained(*parts)) is None


@pytest.mark.parametrize("delimiter", [None, " ", "an"])
@pytest.mark.parametrize("least", [1, 3])
def test_words_are_ranked_as_tokenizers_ranks_them(delimiter, least, monkeypatch):
    monkeypatch.setattr("seqdm.tokenization.training.counting._MERGE_FROM", 10)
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
