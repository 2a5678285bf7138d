"""A loop that would train on other updates than the planned ones is stopped."""

import pytest
from lightning.pytorch import Trainer

from seqdm import SeqdmError
from tests.harness import QUIET, Model
from tests.support import module_of, random_pairs


@pytest.fixture
def module():
    return module_of(random_pairs(60), batching={"max_pairs": 4})


def fit(data, **options):
    trainer = Trainer(max_epochs=1, accumulate_grad_batches=2, **QUIET, **options)
    trainer.fit(Model(), data)
    return trainer.global_step


def test_several_ranks_without_a_process_group_are_stopped(module, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for loader in (module.loader(), module.train_dataloader()):
        with pytest.raises(SeqdmError, match=r"all 2 ranks get the same batches.*world_size=1"):
            next(iter(loader))
    assert next(iter(module.loader(world_size=1))).num_labels


def test_a_bare_loader_must_have_the_trainers_accumulation(module):
    with pytest.raises(SeqdmError, match=r"is 1 of this loader's batches.*accumulates 2"):
        fit(module.loader())
    assert fit(module.loader(accumulation=2))


@pytest.mark.parametrize("bare", [False, True])
def test_a_limit_on_the_batches_must_end_with_an_update(module, bare):
    def data():
        return module.loader(accumulation=2) if bare else module

    with pytest.raises(SeqdmError, match=r"limit_train_batches.*multiple of 2, such as 4"):
        fit(data(), limit_train_batches=3)
    assert fit(data(), limit_train_batches=4) == 2
    assert fit(data(), fast_dev_run=True) == 1
