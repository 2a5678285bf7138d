import copy
import json

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from seqdm.tokenizer.encoders.gigatoken import Gigatoken
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenizer.training import word_splitter
from tests.support import SMOL
from tests.tokenizer.odd_text import (
    check_exact,
    encoder_of,
    every_character,
    odd_lines,
    shortcut_of,
    trained,
)

pytest.importorskip("gigatoken")
ByteLevel, Sequence = pre_tokenizers.ByteLevel, pre_tokenizers.Sequence


def digits_first(*, add_prefix_space=False):
    return Sequence([pre_tokenizers.Digits(True), ByteLevel(add_prefix_space=add_prefix_space)])


def with_byte_pieces(encoder):
    config = copy.deepcopy(encoder.config)
    config["model"]["vocab"] |= {f"<0x{byte:02X}>": encoder.size + byte for byte in range(256)}
    return JsonEncoder(json.dumps(config))


@pytest.mark.parametrize("name", [SMOL, "distilbert/distilgpt2", "facebook/bart-large-cnn"])
def test_published_tokenizers(name):
    lines = [*odd_lines(6000), *odd_lines(6000, odd_share=0.7)]
    check_exact(encoder_of(pretrained=name), Gigatoken, lines, 0.5)


@pytest.mark.parametrize(
    "steps",
    [
        (ByteLevel(add_prefix_space=True),),
        (ByteLevel(add_prefix_space=False), normalizers.NFC()),
        (ByteLevel(add_prefix_space=False), None, ["<new>", "kan kan"]),
        (ByteLevel(add_prefix_space=False), None, [AddedToken("<new>", lstrip=True, rstrip=True)]),
        (word_splitter(keep_marks=True),),
        (
            word_splitter(keep_marks=True),
            normalizers.NFC(),
            [AddedToken("<new>", normalized=False)],
        ),
        (digits_first(),),
    ],
)
def test_byte_level_steps(steps):
    check_exact(trained(*steps), Gigatoken, odd_lines(4000, odd_share=0.4), 0.5)


@pytest.mark.parametrize(
    "steps",
    [
        *([pre_tokenizers.Metaspace(prepend_scheme=one)] for one in ("always", "first", "never")),
        [pre_tokenizers.Metaspace(prepend_scheme="first", split=False)],
        [None, normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])],
        [None, normalizers.Replace(" ", "▁")],
    ],
)
def test_the_forms_of_llamas_tokenizer(steps):
    encoder = with_byte_pieces(trained(*steps, byte_fallback=True, fuse_unk=True))
    check_exact(encoder, Gigatoken, odd_lines(4000, odd_share=0.4), 0.5)


@pytest.mark.parametrize(
    ("splitter", "normalizer"),
    [
        (word_splitter(False), None),
        (word_splitter(True), normalizers.NFC()),
        (digits_first(), None),
    ],
)
def test_every_character(splitter, normalizer):
    """Under merges that show whether a character joins a letter, a digit or punctuation."""
    alphabet = sorted(ByteLevel.alphabet())
    merges = [(first, second) for first in "a1!" for second in alphabet]
    if "Digits" in str(splitter):
        merges = [pair for pair in merges if not any(map("0123456789".__contains__, pair))]
    ids = {token: at for at, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(ids, merges))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    lines = [f"a{one}\u0301 1{one} !{one}" for one in every_character()]
    check_exact(JsonEncoder(tokenizer.to_str()), Gigatoken, lines, 0.4)


@pytest.mark.parametrize(
    "steps",
    [
        (pre_tokenizers.Whitespace(),),
        (pre_tokenizers.Metaspace(),),
        (ByteLevel(use_regex=False),),
        (ByteLevel(), None, [AddedToken("kan", single_word=True)]),
        (digits_first(add_prefix_space=True),),
        (ByteLevel(), normalizers.Lowercase()),
        (ByteLevel(), normalizers.NFC(), ["café"]),
        (ByteLevel(), None, ["<new>kan", AddedToken("kan", normalized=False)]),
        (ByteLevel(), None, [AddedToken("<new>", rstrip=True), "  "]),
        (Sequence([pre_tokenizers.Split("a", "isolated"), ByteLevel(False, use_regex=False)]),),
        (Sequence([pre_tokenizers.Punctuation(), ByteLevel()]),),
        (
            Sequence(
                [pre_tokenizers.Split(Regex(" "), "removed"), ByteLevel(False, use_regex=False)]
            ),
        ),
    ],
)
def test_it_is_not_given_a_step_that_it_would_pass_over(steps):
    assert shortcut_of(trained(*steps), Gigatoken) is None


@pytest.mark.parametrize(
    ("normalizer", "model"),
    [
        (normalizers.Strip(), {}),
        (None, {"ignore_merges": True}),
        (None, {"end_of_word_suffix": "</w>"}),
        (None, {"continuing_subword_prefix": "##"}),
    ],
)
def test_nor_is_it_given_another_form_of_llamas_tokenizer(normalizer, model):
    config = trained(pre_tokenizers.Metaspace(), normalizer, byte_fallback=True).config
    assert not Gigatoken.suits(config | {"model": config["model"] | model})
