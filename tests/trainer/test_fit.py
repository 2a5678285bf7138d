import logging

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.tuner import Tuner

from seqdm import SeqdmError
from seqdm.trainer.checks import check_data_parallel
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


def test_a_model_parallel_strategy_is_refused():
    class Sharded(DDPStrategy):
        distributed_sampler_kwargs = property(lambda self: {"num_replicas": 1, "rank": 0})

    check_data_parallel(Trainer(devices=2, strategy="ddp", **QUIET))
    with pytest.raises(SeqdmError, match="1 data-parallel replicas on 2 ranks"):
        check_data_parallel(Trainer(devices=2, strategy=Sharded(), **QUIET))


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
