import shutil
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor

from seqdm import Batching, Evaluator, SeqdmError, TranslationDataModule
from tests.harness import QUIET, Model, assert_goes_on, fit, fit_all, result, run, saved_step
from tests.processes import Forked
from tests.support import make_module, random_pairs, write_pairs

DATA = {"val": "val", "batching": {"max_tokens": 160, "tokens_per_update": 236}}
HOOKS = ["epoch_start", "batch_start", "batch_end", "validation_end", "epoch_end"]
# DATA gives 3 updates of 2 batches an epoch.
SCHEDULES = {
    "each epoch": {},
    "by steps": {"max_epochs": None, "max_steps": 6},
    "within epochs": {"val_check_interval": 2},
    "within windows": {"val_check_interval": 3},
    "across epochs": {"val_check_interval": 4, "check_val_every_n_epoch": None},
    "no validation": {"limit_val_batches": 0},
}


@pytest.fixture(autouse=True)
def corpus():
    write_pairs("train", random_pairs(60))
    write_pairs("val", random_pairs(5, seed=1))


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.filterwarnings("ignore:.*counts batches")
def test_every_checkpoint_resumes_with_the_next_update_and_due_validation(schedule, recwarn):
    options = {"trainer": SCHEDULES[schedule], "schedule": True}
    whole = run("whole", DATA, save_at=HOOKS, **options)
    assert (len(whole["updates"]), whole["accumulation"]) == (6, 2)
    interval = SCHEDULES[schedule].get("val_check_interval", 6)
    validated_after = range(interval, 13, interval) if whole["validations"] else []
    assert whole["validations"] == [batches // 2 for batches in validated_after]

    for path in sorted(Path().glob("whole-*.ckpt")):
        _, hook, epoch, batches = path.stem.split("-")
        step = saved_step(path)
        resumed = run("resumed", DATA, resume=path, **options)
        assert_goes_on(resumed, whole, step)
        pending = hook == "batch_end" and int(epoch) * 6 + int(batches) == step * 2
        pending &= (schedule, step) != ("by steps", 6)  # Lightning then has nothing left to run
        expected = [n // 2 for n in validated_after if n > step * 2 or (n == step * 2 and pending)]
        assert resumed["validations"] == expected, path
    assert not [item for item in recwarn if "not resumable" in str(item.message)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stops", [(1, 2), (2, 3), (3, 4), (4, 5)])
def test_max_steps_stops_twice_in_a_row(stops, workers):
    whole, data, path = run("whole", DATA), DATA | {"loading": {"num_workers": workers}}, None
    for stop in stops:
        trainer = fit("part", data, trainer={"max_steps": stop}, resume=path)
        trainer.save_checkpoint(path := f"stop{stop}.ckpt")
    assert_goes_on(run("rest", data, resume=path), whole, stops[-1])


def test_a_resumed_model_checkpoint_leaves_its_own_file_alone():
    whole = run("whole", DATA, every=1)
    before = Path("whole-saved/step=2.ckpt").read_bytes()
    assert_goes_on(run("whole", DATA, every=1, resume="whole-saved/step=2.ckpt"), whole, 2)
    assert Path("whole-saved/step=2.ckpt").read_bytes() == before
    assert not Path("whole-saved/step=2-v1.ckpt").exists()


def test_resume_after_sigkill():
    whole = run("whole", DATA)
    killed = {"name": "killed", "data": DATA, "every": 1, "kill_at": [1, 3]}
    assert Forked(fit_all, [killed], 1).wait().status == -signal.SIGKILL
    assert max(map(saved_step, Path("killed-saved").iterdir())) == 4
    assert_goes_on(run("rest", DATA, resume="killed-saved/step=4.ckpt"), whole, 4)


def test_skipped_batches_are_never_built(monkeypatch):
    from seqdm.batch.collator import EncoderDecoder

    data = DATA | {"val": None}
    fit("whole", data, save_at=["batch_end"])
    built, original = [], EncoderDecoder.pad
    monkeypatch.setattr(EncoderDecoder, "pad", lambda *spec: built.append(1) or original(*spec))
    fit("rest", data, resume="whole-batch_end-1-4.ckpt")
    assert len(built) == 2


def test_logged_steps_and_plateau_schedulers_carry_on():
    class Plateau(Model):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            halve = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, patience=0)
            return [optimizer], [{"scheduler": halve, "monitor": "val_loss"}]

    class Steps(Callback):
        def on_train_batch_start(self, trainer, *_):
            assert trainer.fit_loop.epoch_loop._batches_that_stepped == trainer.global_step

        def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
            if trainer.current_epoch == 1:
                trainer.save_checkpoint(f"{batch_idx}.ckpt")

    def final_rate(path):
        options = QUIET | {"logger": True, "callbacks": [Steps(), LearningRateMonitor()]}
        trainer = Trainer(max_epochs=3, **options)
        trainer.fit(Plateau(), make_module(**DATA), ckpt_path=path)
        return trainer.optimizers[0].param_groups[0]["lr"]

    assert [final_rate(path) for path in (None, "1.ckpt", "5.ckpt")] == [0.125] * 3


def test_a_subclass_and_a_copied_corpus_still_resume():
    class Mine(TranslationDataModule):
        pass

    whole, model = run("whole", DATA, save_at=["batch_end"]), Model()
    module = Mine(
        source_lang="de",
        target_lang="en",
        train=Path(write_pairs("copy", random_pairs(60))),
        tokenization={"vocab_size": 330},
        batching=Batching(**DATA["batching"]),
        cache_dir=Path("other"),
    )
    trainer = Trainer(max_epochs=2, **QUIET)
    trainer.fit(model, module, ckpt_path="whole-batch_end-0-2.ckpt")
    assert (model.weights() - whole["weights"]).abs().max() < 1e-9
    trainer.save_checkpoint("mine.ckpt")
    assert saved_step("mine.ckpt") == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 0 in the checkpoint and 1 now"),
        ({"batching": {"max_tokens": 99}}, "max_tokens is 160 in the checkpoint and 99 now"),
        ({"batching": DATA["batching"] | {"plan_tokens": 99}}, "plan_tokens is 160 in the check"),
        ({"train": "val"}, r"data is \w+ \(60 pairs\) in the checkpoint and \w+ \(5 pairs\) now"),
        ({"tokenization": {"vocab_size": 300}}, r"tokenizer is \w+ in the checkpoint and \w+ now"),
    ],
)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_a_mismatch_is_refused_or_starts_a_fresh_epoch(change, message):
    fit("whole", DATA, save_at=["batch_end"])
    path = "whole-batch_end-0-2.ckpt"
    with pytest.raises(SeqdmError, match=message):
        fit("rest", DATA | change, resume=path)
    with pytest.warns(UserWarning, match="fresh epoch"):
        trainer = fit("rest", DATA | change | {"on_mismatch": "new_epoch"}, resume=path)
    seen = sorted(index for pairs in result("rest")["updates"].values() for _, index in pairs)
    assert seen == list(range(5 if "train" in change else 60))
    assert trainer.datamodule.encode(["kan LOST"]) == make_module().encode(["kan LOST"])


def test_the_checkpoints_own_tokenizer_resumes_exactly():
    whole = run("whole", DATA, save_at=["batch_end"])
    path = "whole-batch_end-0-2.ckpt"
    assert_goes_on(
        run("rest", DATA | {"tokenization": {"pretrained": path}}, resume=path), whole, 1
    )


def test_another_update_size_is_refused_inside_an_epoch_only():
    data = {"batching": {"max_tokens": 160}}
    fit("whole", data, save_at=HOOKS, trainer={"accumulate_grad_batches": 2})
    with pytest.raises(
        SeqdmError, match="accumulate_grad_batches is 2 in the checkpoint and 1 now"
    ):
        fit("rest", data, resume="whole-batch_end-0-2.ckpt")
    updates = run("rest", data, resume="whole-batch_end-0-6.ckpt")["updates"]
    assert sorted(index for pairs in updates.values() for _, index in pairs) == list(range(60))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved["loops"]["fit_loop"].pop("epoch_progress"), "unknown layout"),
        (
            lambda saved: saved["loops"]["fit_loop"]["epoch_progress"]["total"].update(new=1),
            "unknown layout",
        ),
        (lambda saved: saved["TranslationDataModule"].update(seqdm_format=2), "format version 2"),
        (lambda saved: saved.pop("TranslationDataModule"), "no seqdm training state"),
    ],
)
def test_an_unknown_checkpoint_fails_loudly(spoil, message):
    fit("whole", DATA, trainer={"max_steps": 1}).save_checkpoint("saved.ckpt")
    saved = torch.load("saved.ckpt")
    spoil(saved)
    torch.save(saved, "saved.ckpt")
    with pytest.raises(SeqdmError, match=message):
        fit("rest", DATA, resume="saved.ckpt")


@pytest.mark.parametrize("weights_only", [False, True])
def test_predicting_needs_neither_the_training_text_nor_the_cache(weights_only):
    trainer = fit("whole", DATA, trainer={"max_steps": 1})
    trainer.save_checkpoint("saved.ckpt", weights_only)
    ids = trainer.datamodule.encode(["kan LOST"])
    shutil.rmtree("cache")
    for path in Path().glob("train.*"):
        path.unlink()
    Path("new.txt").write_text("kan lost\n\nrixo\n")
    langs = {"source_lang": "de", "target_lang": "en", "predict": "new.txt"}
    for module, path in [
        (TranslationDataModule(**langs), "saved.ckpt"),
        (TranslationDataModule(**langs, tokenization={"pretrained": "saved.ckpt"}), None),
        (TranslationDataModule.load_from_checkpoint("saved.ckpt", predict="new.txt"), None),
    ]:
        evaluator = Evaluator(output_dir="out")
        Trainer(callbacks=[evaluator], **QUIET).predict(Model(), module, ckpt_path=path)
        assert Path("out/predict.de-en.txt").read_text() == "kan lost\n\nrixo\n"
        assert module.encode(["kan LOST"]) == ids


def test_a_lightning_that_lacks_a_private_name_is_refused():
    trainer = Trainer(max_steps=1, **QUIET)
    del trainer.fit_loop.epoch_loop._batches_that_stepped
    with pytest.raises(SeqdmError, match=r"exactly under Lightning.*_batches_that_stepped"):
        trainer.fit(Model(), make_module(write_pairs("train", random_pairs(40))))


def test_a_lightning_that_resumes_elsewhere_is_caught_before_its_first_step(monkeypatch):
    write_pairs("train", random_pairs(200))
    data = {"batching": {"max_tokens": 200}}
    fit("first", data, trainer={"max_steps": 3}).save_checkpoint("saved.ckpt")
    monkeypatch.setattr(
        "lightning.pytorch.loops.progress._BatchProgress.reset_on_restart",
        lambda progress: progress.current.reset(),
    )
    with pytest.raises(
        SeqdmError, match=r"resumed at epoch and batch \(0, 0\), and not at \(0, 3\)"
    ):
        fit("second", data, resume="saved.ckpt")
