"""What users stored with a release still opens, and its runs go on exactly."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.released.record_0_1 import MODES, Witness, digest, make_module, make_trainer
from tests.support import cache_entries, read_json

STORED = Path(__file__).parent / "stored/0.1.0"
EXPECTED = read_json(STORED / "expected.json")
pytestmark = pytest.mark.filterwarnings("ignore:An epoch's", "ignore:.*are dropped")


def restore(*parts):
    for part in parts:
        shutil.copytree(STORED / part, "." if part == "text" else part, dirs_exist_ok=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("parts", [["cache"], ["text"], ["cache", "text"]], ids="+".join)
def test_a_released_checkpoint_goes_on_with_the_same_batches(mode, parts):
    restore(*parts)
    before, model, expected = cache_entries("corpora"), Witness(), EXPECTED[mode]
    make_trainer(mode).fit(model, make_module(mode), ckpt_path=STORED / f"{mode}.ckpt")
    rest = {at: found for at, found in expected["updates"].items() if int(at) >= expected["step"]}
    assert model.digests() == {"updates": rest, "val": expected["val"]}
    # Until the checkpoint is read, `val_share` prepares for a new run beside the text.
    is_new_run = "cache" not in parts or (mode == "val_share" and "text" in parts)
    assert cache_entries("corpora") == before or is_new_run


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.usefixtures("without_stops")
def test_a_released_cache_serves_without_its_text(mode):
    restore("cache")
    before, module = cache_entries("corpora"), make_module(mode)
    pairs = sum(int((batch.indices >= 0).sum()) for batch in module.train_dataloader())
    assert pairs == sum(corpus["pairs_per_epoch"] for corpus in module.report()["splits"]["train"])
    assert digest(module.val_dataloader()) == EXPECTED[mode]["val"]
    assert cache_entries("corpora") == before


@pytest.mark.parametrize("part", ["cache", "text"])
def test_a_tokenizer_that_splits_at_marks_is_kept_by_later_checkpoints_too(part):
    restore(part)
    saved = torch.load(STORED / "marks.ckpt", weights_only=True)["TranslationDataModule"]
    trainer = make_trainer("marks")
    trainer.fit(Witness(), make_module("marks"), ckpt_path=STORED / "marks.ckpt")
    trainer.save_checkpoint("later.ckpt")
    make_trainer("marks").fit(Witness(), module := make_module("marks"), ckpt_path="later.ckpt")
    assert module.state_dict()["vocabulary"]["tokenizers"] == saved["vocabulary"]["tokenizers"]
