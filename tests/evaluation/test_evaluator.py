from pathlib import Path

import pytest
import sacrebleu
from lightning.pytorch import Trainer

from seqdm import Corpus, Evaluator, SeqdmError
from tests.harness import QUIET, Model
from tests.support import module_of, random_pairs, write_pairs

PAIRS = random_pairs(40)


def returning(step):
    model = Model()
    model.test_step = lambda batch, batch_idx: step(batch)
    return model


def test_scores_equal_sacrebleus_on_the_raw_references():
    # A word vocabulary loses the unseen word, which must still count against the output.
    test = [(source, f"{target} Unseen.") for source, target in PAIRS[:20]] + PAIRS[20:]
    options = {"tokenization": {"kind": "word"}, "batching": {"max_tokens": 60}}
    module = module_of(PAIRS, test=write_pairs("test", test), **options)
    evaluator = Evaluator(output_dir="out", metrics=["bleu", "chrf", "exact_match"])
    model = returning(lambda batch: {"outputs": batch.labels})
    [logged] = Trainer(callbacks=[evaluator], **QUIET).test(model, module, verbose=False)
    outputs, references = [target for _, target in PAIRS], [[target for _, target in test]]
    assert Path("out/test.de-en.txt").read_text().splitlines() == outputs
    assert evaluator.outputs == {"test": outputs}
    assert evaluator.scores == {
        "test_bleu": sacrebleu.corpus_bleu(outputs, references).score,
        "test_chrf": sacrebleu.corpus_chrf(outputs, references).score,
        "test_exact_match": 50,
    }
    assert logged == pytest.approx(evaluator.scores)


def test_each_corpus_is_scored_under_its_name_and_held_out_pairs_have_references():
    module = module_of(PAIRS, val=["train", Corpus("train", name="again")])
    evaluator = Evaluator(metrics=["bleu"])
    Trainer(callbacks=[evaluator], **QUIET).validate(Model(), module, verbose=False)
    assert list(evaluator.scores) == ["val_bleu/de-en", "val_bleu/again", "val_bleu"]

    evaluator = Evaluator(metrics=["exact_match"])
    module = module_of(PAIRS, val_share=0.5)
    Trainer(callbacks=[evaluator], **QUIET).validate(Model(), module, verbose=False)
    [batch] = module.val_dataloader()
    assert evaluator.scores == {"val_exact_match": 100 * (batch.indices % 3 != 0).sum().item() / 20}


def test_an_output_with_line_breaks_stays_one_line():
    model = returning(lambda batch: [f"{index}\nx" for index in batch.indices.tolist()])
    trainer = Trainer(callbacks=[Evaluator(output_dir="out")], **QUIET)
    trainer.test(model, module_of(PAIRS, test="train"), verbose=False)
    assert Path("out/test.de-en.txt").read_text() == "".join(f"{n} x\n" for n in range(40))


def test_a_partial_run_writes_no_misaligned_file():
    trainer = Trainer(callbacks=[Evaluator(output_dir="out")], limit_test_batches=1, **QUIET)
    with pytest.warns(UserWarning, match="is not written"):
        trainer.test(Model(), module_of(PAIRS, test="train", batching={"max_pairs": 4}))
    assert not Path("out").exists()


def test_a_step_that_returns_its_loss_is_explained():
    model = returning(lambda batch: batch.labels.sum())
    with pytest.raises(SeqdmError, match="one output for each of the batch's 40 rows"):
        Trainer(callbacks=[Evaluator()], **QUIET).test(model, module_of(PAIRS, test="train"))
