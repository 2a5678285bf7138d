"""Where the tokenizer alters the references, the scores and the report tell what can be reached."""

import pytest
from lightning.pytorch import Trainer

from seqdm import Corpus, Evaluator
from tests.evaluation.test_evaluator import returning
from tests.harness import QUIET
from tests.support import module_of, random_pairs, read_json, write_pairs

PAIRS = random_pairs(40)
UNSEEN = [(source, f"{target} Unseen") for source, target in PAIRS]
LAYOUTS = pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])


def scored_perfectly(layout, **tokenization):
    options = {"tokenization": tokenization, "batching": {"layout": layout}}
    test = Corpus(write_pairs("test", UNSEEN), expected_findings=["unknown_tokens"])
    module = module_of(PAIRS, test=test, **options)
    evaluator = Evaluator(output_dir="out", metrics=["bleu", "chrf"])
    model = returning(lambda batch: [labels[labels >= 0] for labels in batch.labels])
    Trainer(callbacks=[evaluator], **QUIET).test(model, module, verbose=False)
    return evaluator, read_json("out/test.de-en.scores.json"), module.report()


@LAYOUTS
def test_the_ceiling_is_the_score_of_the_labels(layout):
    evaluator, record, report = scored_perfectly(layout, kind="word")
    assert evaluator.ceilings == evaluator.scores and record["ceilings"] == record["scores"]
    assert report["splits"]["test"][0]["bleu_ceiling"] == record["scores"]["bleu"] < 95
    assert "BLEU of a perfect model" in str(report)


@LAYOUTS
def test_a_tokenizer_that_loses_nothing_has_none(layout):
    evaluator, record, report = scored_perfectly(layout, vocab_size=330)
    assert not evaluator.ceilings and "ceilings" not in record
    assert report["splits"]["test"][0]["bleu_ceiling"] is None
    assert "perfect model" not in str(report)
