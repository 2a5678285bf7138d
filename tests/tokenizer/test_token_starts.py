"""Truncation finds a byte-level tokenizer's tokens by their lengths, where the library does."""

import pytest

from seqdm import Corpus
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from tests.support import SMOL, make_module, random_pairs, rows_of, write_pairs

ENDINGS = ["", "  12 ", " 日本語の文", " e\u0301\xa0é", " 🙂🙂", " <eos>", "\x04 မြန်မာ"]


@pytest.mark.parametrize("tokenization", [{"vocab_size": 330}, {"pretrained": SMOL}], ids=str)
def test_truncation_cuts_where_the_library_would(tokenization, monkeypatch):
    pairs = random_pairs(70)
    endings = ENDINGS * 10
    write_pairs("train", [(a + end, b + end) for (a, b), end in zip(pairs, endings, strict=True)])

    def rows(cache_dir):
        module = make_module(
            Corpus("train", context=5, prompt="{context} || {source}"),
            tokenization=tokenization,
            filters={"truncate": True, "max_length": 30},
            batching={"layout": "decoder_only"},
            cache_dir=cache_dir,
        )
        return rows_of(module.loader())

    quick = rows("quick")
    monkeypatch.setattr(JsonEncoder, "keeps_bytes", False)
    assert quick == rows("library")
