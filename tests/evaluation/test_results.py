"""Means over corpora, losses, n-best lists, sources and the best checkpoint's outputs."""

from pathlib import Path
from statistics import fmean

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from seqdm import Corpus, Evaluator, Scorer, SeqdmError
from tests.evaluation.test_metrics import scored
from tests.harness import QUIET, Model
from tests.processes import on_ranks
from tests.support import make_module, module_of, random_pairs, read_json, write_pairs

PAIRS = random_pairs(30)
FILLED = {"max_tokens": 120, "rows_multiple_of": 4}


class WithLosses(Model):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        outputs = batch.labels.clone()
        outputs[batch.indices % (2 + dataloader_idx) == 0, 0] = 70
        return {"outputs": outputs, "losses": batch.row_losses(self(batch))}

    def on_validation_epoch_end(self):
        pass


class Watcher(Callback):
    def on_validation_epoch_end(self, trainer, model):
        self.seen = trainer.callback_metrics["val_bleu"].item()


def validate_two(devices, folder):
    module = make_module(val=["train", Corpus("few", name="few")], batching=FILLED)
    watcher, evaluator = Watcher(), Evaluator(output_dir=folder)
    trainer = Trainer(callbacks=[watcher, evaluator], devices=devices, **QUIET)
    trainer.validate(WithLosses(), module, verbose=False)
    assert watcher.seen == pytest.approx(evaluator.scores["val_bleu"])
    return module, evaluator


def test_the_mean_and_the_losses_are_logged_in_time_on_any_number_of_ranks():
    write_pairs("train", PAIRS)
    write_pairs("few", random_pairs(7, seed=1))
    module, evaluator = validate_two(1, "one")
    scores = evaluator.scores
    assert scores["val_bleu/de-en"] != scores["val_bleu/few"]
    assert scores["val_bleu"] == fmean([scores["val_bleu/de-en"], scores["val_bleu/few"]])
    batches = [batch for loader in module.loader("val").values() for batch in loader]
    summed = sum(Model().summed_loss(batch).item() for batch in batches)
    assert scores["val_loss"] == pytest.approx(summed / sum(one.num_labels for one in batches))

    header, *rows = map(str.split, Path("one/val.few.losses.tsv").read_text().splitlines())
    index, losses, labels = (list(map(float, column)) for column in zip(*rows, strict=True))
    assert header[:2] == ["index", "loss"] and index == list(range(7))
    assert losses == pytest.approx(evaluator.losses["val/few"])
    assert sum(losses) / sum(labels) == pytest.approx(scores["val_loss/few"])

    on_ranks(2, validate_two, 2, "two")
    for path in Path("one").glob("*.t*"):
        assert path.read_text() == Path("two", path.name).read_text()


def test_losses_alone_are_scored_and_others_shapes_give_a_warning():
    module = module_of(PAIRS, val="train", batching=FILLED)
    ones = scored(module, lambda batch: {"losses": batch.target_lengths}, output_dir="out")
    assert ones == {"loss": 1}
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "val.de-en.losses.tsv",
        "val.de-en.scores.json",
    ]
    with pytest.warns(UserWarning, match="'losses' are not scored"):
        scores = scored(module, lambda batch: {"outputs": batch.labels, "losses": {"own": 1}})
    assert "loss" not in scores


def test_a_metric_with_a_sources_parameter_gets_them():
    def in_step(outputs, references, sources):
        return list(zip(sources, references, strict=True)) == PAIRS

    module = module_of(PAIRS, val="train", corpus_defaults={"prompt": "German: {source}"})
    assert scored(module, lambda batch: batch.labels, metrics=[in_step]) == {"in_step": 1}


def n_best(form, batch):
    ids = torch.stack([batch.labels, batch.source_ids[:, :1].expand_as(batch.labels)], dim=1)
    scores = torch.tensor([-0.5, -2.0]).repeat(len(batch), 1)
    if form == "tensors":
        return {"outputs": ids, "scores": scores}
    if form == "generate":
        return {"sequences": ids.flatten(0, 1), "sequences_scores": scores.flatten()}
    texts = [[PAIRS[at][1], ""] for at in batch.indices]
    return {"outputs": texts, "scores": scores.tolist()}


@pytest.mark.parametrize("form", ["tensors", "generate", "strings"])
def test_n_best_lists_are_written_as_moses_does_and_the_first_is_scored(form):
    module = module_of(PAIRS, val="train", batching=FILLED)
    scores = scored(module, lambda batch: n_best(form, batch), output_dir="out")
    assert scores["exact_match"] == 100
    lines = Path("out/val.de-en.nbest").read_text("utf-8").splitlines()
    assert len(lines) == 60
    assert lines[2:4] == [
        f"1 ||| {PAIRS[1][1]} ||| score= -0.5 ||| -0.5",
        "1 |||  ||| score= -2 ||| -2",
    ]


def test_an_n_best_list_without_a_score_for_each_is_refused():
    loader = module_of(PAIRS, val="train").loader("val")
    [batch] = loader
    with pytest.raises(SeqdmError, match="one number for each hypothesis"):
        Scorer(loader).add(batch, {"outputs": [["a", "b"]] * 30, "scores": [[1]] * 30})


class BestInEpoch1(Model):
    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        wrong = batch.indices < 5 * abs(self.current_epoch - 1)
        return batch.labels.masked_fill(wrong[:, None], 70)


@pytest.mark.parametrize("weights_only", [False, True])
def test_the_best_checkpoints_outputs_are_kept_through_a_resume(weights_only):
    def fit(epochs, **options):
        saver = ModelCheckpoint(
            "saved", monitor="val_exact_match", mode="max", save_weights_only=weights_only
        )
        callbacks = [saver, Evaluator(output_dir="out")]
        trainer = Trainer(
            **QUIET | {"enable_checkpointing": True}, max_epochs=epochs, callbacks=callbacks
        )
        trainer.fit(BestInEpoch1(), module_of(PAIRS, val="train"), **options)
        return saver.best_model_path

    best = fit(3)
    if not weights_only:
        assert fit(4, ckpt_path=best) == best
    assert "epoch=1" in best
    assert read_json("out/best/val.de-en.scores.json")["scores"]["exact_match"] == 100
    assert read_json("out/val.de-en.scores.json")["scores"]["exact_match"] < 100
