"""An evaluation batch tells its corpus's place in the split, which alters none of its tokens."""

import pytest

from seqdm import Corpus
from tests.support import module_of, random_pairs, rows_of

PAIRS = random_pairs(30)


@pytest.mark.parametrize("split", ["val", "test", "predict"])
def test_rows_have_their_corpus_place_and_filler_rows_none(split):
    corpora = [Corpus("train", name=name) for name in "abc"]
    module = module_of(PAIRS, batching={"rows_multiple_of": 4}, **{split: corpora})
    for place, loader in enumerate(module.loader(split).values()):
        ids = [corpus_id for batch in loader for corpus_id in batch.corpus_ids.tolist()]
        assert sorted(ids) == [-1] * 2 + [place] * 30


def test_the_hidden_spans_do_not_depend_on_the_place():
    text = {"data": "train.en", "lang": "en", "denoise": "bart"}
    val = [text | {"name": name} for name in "ab"]
    tokenization = {"vocab_size": 330, "special_tokens": ["<mask>"]}
    first, second = module_of(PAIRS, val=val, tokenization=tokenization).loader("val").values()
    assert rows_of(first) == rows_of(second)
