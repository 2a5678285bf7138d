import logging

import lightning
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.tuner import Tuner

from seqdm import SeqdmError, TranslationDataModule
from tests.harness import QUIET, Model, Recorder, fit, run
from tests.processes import live_workers
from tests.support import indices, make_module, random_pairs, write_pairs

DATA = {"batching": {"max_tokens": 160, "tokens_per_update": 236}}


@pytest.fixture(autouse=True)
def corpus():
    write_pairs("train", random_pairs(60))


def test_the_accumulation_is_set_and_logged(caplog):
    with caplog.at_level(logging.INFO, "seqdm"):
        assert run("run", DATA)["accumulation"] == 2
    assert "236 target tokens an update = 1 device x 2 batches" in caplog.text
    assert "train de-en: 60 of 60 pairs kept" in caplog.text


def test_a_conflicting_trainer_is_refused():
    with pytest.raises(SeqdmError, match=r"accumulate_grad_batches=3\) conflicts.*needs 2"):
        fit("run", DATA, trainer={"accumulate_grad_batches": 3})
    trainer = Trainer(callbacks=[GradientAccumulationScheduler({1: 2})], max_epochs=2, **QUIET)
    with pytest.raises(SeqdmError, match="GradientAccumulationScheduler"):
        trainer.fit(Model(), make_module())
    manual = Model()
    manual.automatic_optimization = False
    with pytest.raises(SeqdmError, match="manual optimization"):
        Trainer(max_epochs=1, **QUIET).fit(manual, make_module(**DATA))


def test_a_trainer_sees_the_epochs_that_a_bare_loader_gives():
    data = {"batching": {"max_tokens": 160}}
    updates, loader = run("run", data)["updates"], make_module(**data).train_dataloader()
    bare = indices(loader)
    loader.set_epoch(1)
    bare += indices(loader)
    assert [[index for _, index in pairs] for pairs in updates.values()] == list(map(sorted, bare))
    assert bare[: len(loader)] != bare[len(loader) :]


def test_a_loader_given_without_the_module_still_follows_the_epochs():
    data, model = {"batching": {"max_tokens": 160}}, Model()
    Trainer(max_epochs=2, **QUIET).fit(model, make_module(**data).train_dataloader())
    assert model.weights().equal(run("run", data)["weights"])


def test_without_its_module_a_loader_is_exact_or_says_so():
    class Forgetful(TranslationDataModule):
        def setup(self, stage):
            pass

    remedy = r"is 2 of this loader's batches.*accumulates 1.*super\(\)\.setup"
    with pytest.raises(SeqdmError, match=remedy):
        fit("run", DATA, bare=True)
    with pytest.raises(SeqdmError, match=remedy):
        Trainer(max_epochs=1, **QUIET).fit(Model(), Forgetful(**make_module(**DATA).hparams))
    with pytest.raises(SeqdmError, match="cannot apply val_every_n_updates"):
        fit("run", {"val_every_n_updates": 2}, bare=True)
    twice = {"bare": True, "trainer": {"accumulate_grad_batches": 2}}
    with pytest.raises(SeqdmError, match="mis-scales the loss"):
        fit("run", {}, **twice)
    whole = run("whole", DATA)["weights"]
    assert run("bare", DATA, save_at=["batch_end"], **twice)["weights"].equal(whole)
    assert run("rest", DATA, resume="bare-batch_end-1-2.ckpt", **twice)["weights"].equal(whole)
    with pytest.raises(SeqdmError, match="middle of an update"):
        fit("rest", DATA, resume="bare-batch_end-1-3.ckpt", **twice)


@pytest.mark.parametrize("bare", [False, True])
def test_overfitting_repeats_one_batch(bare):
    options = {"overfit_batches": 1, "max_epochs": 10}
    updates = run("run", {"batching": {"max_tokens": 100}}, bare=bare, trainer=options)["updates"]
    assert list(updates.values()) == [updates[0]] * 10


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"val": "train"}, {"val_check_interval": 2}, "counts batches.*val_every_n_updates"),
        ({"val": "train"}, {"val_check_interval": 0.5}, "counts batches.*val_every_n_updates"),
        ({"val_every_n_updates": 2}, {}, "no effect without `val`"),
    ],
)
def test_options_that_do_not_follow_the_updates_give_a_warning(data, options, message):
    with pytest.warns(UserWarning, match=message):
        fit("run", DATA | data, trainer=options)


FROM_LIGHTNING_2_6 = pytest.mark.skipif(
    lightning.__version__.startswith("2.5."), reason="Lightning 2.5 cannot validate by the clock"
)


@pytest.mark.parametrize(
    "options",
    [
        {"val_check_interval": 1},
        pytest.param({"val_check_interval": "00:01:00:00"}, marks=FROM_LIGHTNING_2_6),
        {"check_val_every_n_epoch": 2},
    ],
)
def test_only_one_option_decides_when_to_validate(options):
    with pytest.raises(SeqdmError, match="val_every_n_updates=2 decides"):
        fit("run", DATA | {"val": "train", "val_every_n_updates": 2}, trainer=options)


def test_a_second_fit_keeps_the_plan_that_the_first_resumed():
    data = DATA | {"val": "train", "val_every_n_updates": 2}
    whole = run("whole", data, save_at=["batch_end"])
    model, trainer = Model(), Trainer(max_epochs=1, **QUIET)
    module = make_module(**data | {"batching": DATA["batching"] | {"max_tokens": 60}})
    trainer.fit(model, module, ckpt_path="whole-batch_end-0-2.ckpt")
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, module)
    assert (model.weights() - whole["weights"]).abs().max() < 1e-9


@pytest.mark.parametrize("start_method", [None, "spawn"])
def test_workers_change_no_batch_and_end_with_fit(start_method):
    loading = {"num_workers": 2, "start_method": start_method}
    assert run("two", DATA | {"loading": loading})["weights"].equal(run("none", DATA)["weights"])
    assert not live_workers()


def test_workers_end_when_training_fails():
    class Fail(Callback):
        def on_train_batch_end(self, *_):
            assert len(live_workers()) == 2
            raise RuntimeError("failed")

    trainer = Trainer(max_epochs=1, callbacks=[Fail()], **QUIET)
    with pytest.raises(RuntimeError, match="failed"):
        trainer.fit(Model(), make_module(loading={"num_workers": 2}, **DATA))
    assert not live_workers()


def test_loaders_leave_the_global_generator_alone():
    module, before = make_module(loading={"num_workers": 1}), torch.get_rng_state()
    assert list(module.train_dataloader())
    module.teardown()
    assert torch.get_rng_state().equal(before)


def test_bf16_true_keeps_the_loss_scale_exact():
    class Watch(Recorder):
        def on_train_batch_start(self, trainer, model, batch, batch_idx):
            self.updates[batch_idx] = (batch.loss_scale, batch.num_labels)

        def on_fit_end(self, *_):
            pass

    watch, model = Watch("run"), Model()
    Trainer(max_epochs=1, precision="bf16-true", callbacks=[watch], **QUIET).fit(
        model, make_module()
    )
    [(scale, labels)] = watch.updates.values()
    assert (scale, model.weights().dtype) == (1 / labels, torch.bfloat16)
    assert model.weights().isfinite().all()


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"fast_dev_run": True}, 1),
        ({"limit_train_batches": 4}, 4),
        ({"overfit_batches": 2}, 2),
        ({"reload_dataloaders_every_n_epochs": 1}, 6),
    ],
)
def test_lightnings_debugging_options_work(options, steps):
    assert fit("run", DATA | {"val": "train"}, trainer=options).global_step == steps


def test_a_learning_rate_search_leaves_the_run_as_it_was():
    model, module, trainer = Model(), make_module(**DATA), Trainer(max_epochs=2, **QUIET)
    Tuner(trainer).lr_find(model, datamodule=module, num_training=4, update_attr=False)
    trainer.fit(model, module)
    assert model.weights().equal(run("run", DATA)["weights"])


def test_the_other_lightning_package_is_named():
    import pytorch_lightning as other

    class Theirs(other.LightningModule):
        training_step = configure_optimizers = lambda *_: None

    def trainer():
        return other.Trainer(max_epochs=1, **QUIET)

    for given in ("train_dataloaders", "datamodule"):
        with pytest.raises(SeqdmError, match=r"LightningModule from lightning\.pytorch"):
            trainer().fit(Theirs(), **{given: make_module()})
    with pytest.raises(SeqdmError, match="the Trainer accumulates 1"):
        trainer().fit(Theirs(), make_module(**DATA).train_dataloader())


def test_printing_a_module_prepares_nothing():
    assert str(make_module("absent")) == "TranslationDataModule(train=['de-en'])"
