from pathlib import Path

import pytest

from seqdm import Scorer, SeqdmError
from tests.support import module_of, random_pairs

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
