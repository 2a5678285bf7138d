from pathlib import Path

import pyarrow as pa
import pytest

from seqdm import Scorer, SeqdmError
from tests.support import make_module, module_of, random_pairs

PAIRS = random_pairs(40)
FILLED = {"max_tokens": 120, "rows_multiple_of": 4}


def test_outputs_come_in_input_order_and_each_round_starts_afresh():
    loader = module_of(PAIRS, val="train", batching=FILLED).loader("val")
    scorer = Scorer(loader, output_dir="out", metrics=["exact_match"])
    for batch in reversed(list(loader)):
        scorer.add(batch, batch.labels)
    assert scorer.compute() == {"exact_match": 100}
    assert Path("out/val.de-en.txt").read_text().splitlines() == [target for _, target in PAIRS]
    assert (scorer.compute(), scorer.outputs) == ({}, [])


def test_a_loader_that_cannot_be_scored_is_refused():
    module = module_of(PAIRS, val="train", test=["train", "train"])
    for loader in (module.loader("train"), module.loader("test")):
        with pytest.raises(SeqdmError, match="one loader of val, test or predict"):
            Scorer(loader)
    with pytest.raises(SeqdmError, match="only in a process group"):
        Scorer(module.loader("val", rank=0, world_size=2)).compute()


@pytest.mark.parametrize(
    ("lang", "text", "tokenizer"),
    [
        *((lang, "今天的天气真的很好", "zh") for lang in ("cn", "tgt", "wuu")),
        ("dzo_Tibt", "ང་བཅས་ཀྱི་རྒྱལ་ཁབ་འདི", "char"),
        ("tgt", "It is called 北京 over there", "13a"),
    ],
)
def test_bleus_tokenizer_follows_the_references_script(lang, text, tokenizer):
    table = pa.table({"de": ["ja"], lang: [text]})
    loader = make_module(table, val=table, target_lang=lang).loader("val")
    scorer = Scorer(loader)
    scorer.add(next(iter(loader)), [text[:-1]])
    assert scorer.compute()["bleu"] > 50 and f"tok:{tokenizer}|" in scorer.signatures["bleu"]
