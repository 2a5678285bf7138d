"""A folder never holds an earlier evaluation's files as if they were the last one's."""

from pathlib import Path

import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from seqdm import Evaluator, Scorer
from tests.harness import QUIET, Model
from tests.support import module_of, random_pairs


@pytest.fixture
def module():
    return module_of(random_pairs(30), val="train", batching={"max_pairs": 4})


def files_after(loader, batches, step):
    scorer = Scorer(loader, output_dir="out")
    for batch in batches:
        scorer.add(batch, step(batch))
    scorer.compute()
    return sorted(path.name.removeprefix("val.de-en.") for path in Path("out").iterdir())


def test_files_that_an_evaluation_does_not_write_are_removed(module):
    def losses(batch):
        return {"losses": batch.target_lengths}

    def both(batch):
        return losses(batch) | {"outputs": batch.labels}

    loader = module.loader("val")
    assert files_after(loader, loader, both) == ["losses.tsv", "scores.json", "txt"]
    assert files_after(loader, loader, losses) == ["losses.tsv", "scores.json"]
    Path("out/val.de-en.notes").touch()
    with pytest.warns(UserWarning, match="is not written"):
        assert files_after(loader, list(loader)[:1], both) == ["notes"]


class EverBetter(Model):
    def on_train_batch_end(self, *_):
        self.log("progress", float(self.global_step))


def test_a_best_checkpoint_that_was_not_validated_has_no_outputs(module):
    Path("out/best").mkdir(parents=True)
    Path("out/best/val.de-en.txt").touch()
    saver = ModelCheckpoint("saved", monitor="progress", mode="max", every_n_train_steps=1)
    options = QUIET | {"enable_checkpointing": True, "val_check_interval": 3, "max_steps": 5}
    Trainer(callbacks=[saver, Evaluator(output_dir="out")], **options).fit(EverBetter(), module)
    assert Path("out/val.de-en.txt").exists()
    assert not list(Path("out/best").iterdir())
