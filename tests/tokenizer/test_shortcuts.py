import json
import logging
import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from seqdm import cli
from seqdm.encode import writer
from seqdm.tokenizer.encoders.gigatoken import Gigatoken
from seqdm.tokenizer.encoders.shortcuts import _rows_to_check
from tests.processes import on_ranks
from tests.support import SMOL, make_module, random_pairs, write_pairs
from tests.tokenizer.odd_text import encoder_of, odd_lines

gigatoken = pytest.importorskip("gigatoken")
PREPARE = ["prepare", "-c", "config.yaml", "--cache_dir"]
ODD = ["a <eos> b<pad>", "", "  two  spaces ", "\t\0\u2028 it's 'LL", "🙂 日本語 é e\u0301 ١٢٣"]


def prepare(cache, **options):
    make_module(cache_dir=cache, **options).prepare_data()
    return stored(cache)


def stored(cache):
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


def spoil_quietly(patch, loud_from):
    """Make gigatoken wrong in a row that its check does not sample, and later in every row."""
    calls, original = [], Gigatoken.encode

    def encode(self, texts):
        calls.append(len(texts))
        encoded, left_out = original(self, texts)
        values = encoded.values.copy()
        if len(calls) < loud_from:
            unchecked = np.setdiff1d(np.arange(len(texts)), _rows_to_check(texts, encoded.lengths))
            values[encoded.offsets[unchecked[0]]] ^= 1
        else:
            values ^= 1
        return encoded._replace(values=values), left_out

    patch.setattr(Gigatoken, "encode", encode)
    return calls


def interrupt_when(patch, condition):
    """Interrupt the preparation once a journal that meets the condition has been written."""
    write_record = writer.write_record

    def write(path, journal):
        write_record(path, journal)
        if condition(journal):
            raise KeyboardInterrupt

    patch.setattr(writer, "write_record", write)


def test_earlier_shards_are_encoded_again_when_a_later_one_differs(expected, monkeypatch):
    with monkeypatch.context() as patch:
        spoil_quietly(patch, loud_from=99)
        assert prepare("unnoticed") != expected
    spoil_quietly(monkeypatch, loud_from=5)
    assert prepare("fast") == expected


def test_so_are_the_shards_of_an_interrupted_run(expected, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spoil_quietly(patch, loud_from=99)
        interrupt_when(patch, lambda journal: journal["pairs"])
        prepare("fast")
    spoil_quietly(monkeypatch, loud_from=1)
    assert prepare("fast") == expected


def test_a_resumed_run_remembers_that_the_shortcut_differed(expected, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spoil_quietly(patch, loud_from=3)
        interrupt_when(patch, lambda journal: journal["pairs"] and "library_only" in journal)
        prepare("fast")
    calls = spoil_quietly(monkeypatch, loud_from=99)
    assert prepare("fast") == expected
    assert not calls


def prepare_on_a_rank():
    patch = pytest.MonkeyPatch()
    patch.setattr("seqdm.corpus.files.BLOCK_BYTES", 110_000)
    spoil_quietly(patch, loud_from=3 if os.environ["RANK"] == "1" else 99)
    sys.exit(cli.main([*PREPARE, "ranks"], joins_ranks=True))


def test_every_ranks_shards_are_encoded_again_when_one_rank_differs(expected, monkeypatch):
    data = {"source_lang": "de", "target_lang": "en", "train": "train", "val": "train"}
    config = {"data": data | {"tokenization": {"vocab_size": 330}}}
    Path("config.yaml").write_text(json.dumps(config))
    with monkeypatch.context() as patch:
        patch.setenv("SEQDM_ENCODER", "tokenizers")
        assert cli.main([*PREPARE, "alone"]) == 0
    leader, assistant = on_ranks(2, prepare_on_a_rank)
    assert "gigatoken differs" in assistant and "gigatoken differs" not in leader
    assert stored("ranks") == stored("alone")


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
    all_starts = encoder.byte_starts(texts, encoder.encode_with_library(texts)).tolist()
    for line, starts, expected in zip(lines, all_starts, encoder.token_starts(lines), strict=True):
        characters = [len(line.encode()[:start].decode(errors="ignore")) for start in starts]
        if "t5" in name:  # whose library has a lone ▁ start after the space that it stands for
            characters, expected = (
                [at + (line[at] == " ") for at in places] for places in (characters, expected)
            )
        assert characters == expected, ascii(line)
