import logging
from pathlib import Path

import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from seqdm.tokenization.encoders.tokenizer_json import JsonEncoder
from tests.support import make_module, random_pairs, write_pairs

gigatoken = pytest.importorskip("gigatoken")
ODD = ["a <eos> b<pad>", "", "  two  spaces ", "\t\0\u2028 it's 'LL", "🙂 日本語 é e\u0301 ١٢٣"]


def prepare(cache, **options):
    make_module(cache_dir=cache, **options).prepare_data()
    return {path.relative_to(cache): path.read_bytes() for path in Path(cache).glob("corpora/*/*")}


@pytest.fixture
def expected(monkeypatch):
    write_pairs("train", [*random_pairs(9000), *zip(ODD, reversed(ODD), strict=True)])
    monkeypatch.setattr("seqdm.corpus.lines.BLOCK_BYTES", 110_000)
    with monkeypatch.context() as patch:
        patch.setenv("SEQDM_ENCODER", "tokenizers")
        return prepare("slow")


def watch(monkeypatch, spoil_from=None):
    calls, original = [], gigatoken.Tokenizer.encode_batch

    def encode_batch(self, texts):
        calls.append(len(texts))
        spoiled = spoil_from is not None and len(calls) >= spoil_from
        return original(self, [f"{text}!" for text in texts.tolist()] if spoiled else texts)

    monkeypatch.setattr(gigatoken.Tokenizer, "encode_batch", encode_batch)
    return calls


def test_both_encoders_write_the_same_bytes(expected, monkeypatch, caplog):
    calls = watch(monkeypatch)
    assert prepare("fast") == expected
    assert sum(calls) == 2 * 9005
    assert "gigatoken" not in caplog.text


def test_the_fast_encoder_gives_way_when_it_differs(expected, monkeypatch, caplog):
    calls = watch(monkeypatch, spoil_from=3)
    assert prepare("fast") == expected
    assert len(calls) in (3, 4)  # the other thread may have begun one
    assert "gigatoken differs" in caplog.text


def test_an_unsupported_tokenizer_falls_back_with_a_log_line(expected, caplog):
    with caplog.at_level(logging.INFO, "seqdm"):
        assert prepare("characters", tokenization={"kind": "char"})
    assert caplog.text.count("gigatoken cannot be used") == 1


def test_the_encoders_agree_on_every_character(caplog):
    """Under merges that show whether a character joins a letter, a digit or punctuation."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(first, second) for first in "a1!" for second in alphabet]
    ids = {token: at for at, token in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(ids, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    characters = map(chr, [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)])
    texts = [f"a{character} 1{character} !{character}" for character in characters]
    encoder = JsonEncoder(tokenizer.to_str())
    flat, lengths = encoder.encode(pa.array(["skipped", *texts], pa.large_string())[1:])
    expected = encoder.encode_list(texts)
    assert lengths.tolist() == list(map(len, expected))
    assert flat.tolist() == [token for row in expected for token in row]
    assert "gigatoken" not in caplog.text
