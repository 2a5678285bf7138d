from pathlib import Path

import pyarrow as pa
import pytest

from tests.support import INPUTS, make_module, module_of, prepared, random_pairs

WORD = "किताबें"


def test_a_word_with_marks_is_one_token_unless_asked_otherwise(recwarn):
    def tokens(**options):
        langs = {"source_lang": "en", "target_lang": "hi"}
        module = make_module(INPUTS / "marks", tokenization=options, **langs)
        module.prepare_data()
        ids = module.encode([WORD])
        assert module.decode(ids) == [WORD]
        return len(ids[0])

    assert (tokens(), tokens(keep_marks=False)) == (1, 6)
    assert not [item for item in recwarn if "combining mark" in str(item.message)]


def test_a_few_marks_change_nothing():
    pairs = [*random_pairs(300), ("cafe\u0301 ❤️", WORD)]
    default, split = (module_of(pairs, tokenization=given) for given in ({}, {"keep_marks": False}))
    assert prepared(default).vocabulary.tokenizers == prepared(split).vocabulary.tokenizers


@pytest.mark.parametrize(("kind", "most"), [("bpe", 36), ("unigram", 46)])
def test_held_out_hindi_is_short_exact_and_fast(kind, most, public_data):
    eng, hin = (
        Path(public_data, f"ntrex/news.{lang}").read_text("utf-8").splitlines()
        for lang in ("eng", "hin")
    )
    pairs = list(zip(eng, hin, strict=True))
    module = module_of(pairs[:1500], tokenization={"kind": kind, "vocab_size": 8000})
    ids = module.encode(hin[1500:])
    assert sum(map(len, ids)) / len(ids) <= most
    assert module.decode(ids) == hin[1500:]
    if kind == "bpe":
        encoder = prepared(module).vocabulary.encoder("target")
        (fast, _), _ = next(encoder.shortcuts()).encode(pa.array(hin[1500:], pa.large_string()))
        assert fast.tolist() == [token for row in ids for token in row]
