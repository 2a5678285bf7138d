import logging
from pathlib import Path

import pytest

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
    assert len(calls) == 3
    assert "gigatoken differs" in caplog.text


def test_an_unsupported_tokenizer_falls_back_with_a_log_line(expected, caplog):
    with caplog.at_level(logging.INFO, "seqdm"):
        assert prepare("words", tokenization={"kind": "word"})
    assert caplog.text.count("gigatoken cannot be used") == 1
