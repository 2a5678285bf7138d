import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from seqdm.tokenization.counting import rank_words
from seqdm.tokenization.encoder import hidden_name
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.standard import StandardEncoder
from seqdm.tokenization.wordwise import Wordwise
from tests.support import WORDS, make_module, module_of, prepared, random_pairs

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
    return StandardEncoder(tokenizer.to_str())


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


def pieces(**options):
    with Path("own.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(odd_lines(1500)),
            model_writer=file,
            vocab_size=400,
            hard_vocab_limit=False,
            minloglevel=3,
            **options,
        )
    return encoder_of(pretrained="own.model")


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalization_rule_name": "identity", "remove_extra_whitespaces": False},
        {"byte_fallback": True, "user_defined_symbols": ["<new>"]},
    ],
)
def test_sentencepiece_models(kind, options):
    check_exact(pieces(model_type=kind, **options), odd_lines(3000), 0.4)


def test_a_sentencepiece_model_that_may_cross_a_space_gets_whole_rows():
    Path("rules.tsv").write_text("6E 20 6B\t78\n")
    assert wordwise(pieces(normalization_rule_tsv="rules.tsv")) is None
    assert wordwise(pieces(split_by_whitespace=False)) is None


def test_a_tie_that_the_rest_of_the_row_decides_is_left_to_sentencepiece():
    encoder = encoder_of(pretrained=hf_hub_download("google-t5/t5-small", "spiece.model"))
    lines = [f"{source} (PPP)" for source, _ in random_pairs(200)]
    assert len({tuple(row[-4:]) for row in encoder.encode_list(lines)}) > 1
    check_exact(encoder, lines + [source for source, _ in random_pairs(600)], 0.5)


@pytest.mark.parametrize("delimiter", [None, " ", "an"])
@pytest.mark.parametrize("least", [1, 3])
def test_words_are_ranked_as_tokenizers_ranks_them(delimiter, least, monkeypatch):
    monkeypatch.setattr("seqdm.tokenization.counting._MERGE_FROM", 10)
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
