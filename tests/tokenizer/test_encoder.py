import logging
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support import SMOL, make_module, random_pairs, write_pairs
from tests.tokenizer.odd_text import encoder_of, odd_lines

gigatoken = pytest.importorskip("gigatoken")
ODD = ["a <eos> b<pad>", "", "  two  spaces ", "\t\0\u2028 it's 'LL", "🙂 日本語 é e\u0301 ١٢٣"]


def prepare(cache, **options):
    make_module(cache_dir=cache, **options).prepare_data()
    return {path.relative_to(cache): path.read_bytes() for path in Path(cache).glob("corpora/*/*")}


@pytest.fixture
def expected(monkeypatch):
    write_pairs("train", [*random_pairs(9000), *zip(ODD, reversed(ODD), strict=True)])
    monkeypatch.setattr("seqdm.corpus.files.BLOCK_BYTES", 110_000)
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


def test_a_shortcut_that_fails_gives_way_with_a_log_line(expected, monkeypatch, caplog):
    monkeypatch.setattr(gigatoken.Tokenizer, "encode_batch", lambda *_: 1 / 0)
    monkeypatch.setattr("seqdm.encode.writer._THREADS", 1)  # or each thread may try it once
    with caplog.at_level(logging.INFO, "seqdm"):
        assert prepare("fast") == expected
    assert caplog.text.count("gigatoken cannot be used here: division by zero") == 1


@pytest.mark.parametrize("name", [SMOL, "google-t5/t5-small", "facebook/bart-large-cnn"])
def test_each_tokens_first_byte_is_where_the_library_has_it(name):
    """The library counts characters, so a token that starts inside one is taken to its start."""
    encoder, lines = encoder_of(pretrained=name), odd_lines(1500)
    texts = pa.array(lines, pa.large_string())
    found = encoder.byte_starts(texts, encoder.encode_plainly(texts)).tolist()
    for line, starts, expected in zip(lines, found, encoder.token_starts(lines), strict=True):
        characters = [len(line.encode()[:start].decode(errors="ignore")) for start in starts]
        if "t5" in name:  # whose library has a lone ▁ start after the space that it stands for
            characters, expected = (
                [at + (line[at] == " ") for at in places] for places in (characters, expected)
            )
        assert characters == expected, ascii(line)
