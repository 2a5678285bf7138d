"""With `val_share`, no pair that a checkpoint was trained on is validated on."""

import pytest
import torch
from lightning.pytorch import Trainer

from seqdm import SeqdmError
from tests.harness import QUIET, Model, assert_goes_on, fit, result, run
from tests.support import make_module, random_pairs, served, write_pairs

DATA = {"val_share": 0.1, "batching": {"max_tokens": 160}}


@pytest.fixture(params=["current", "released"])
def path(request):
    write_pairs("train", random_pairs(120))
    fit("first", DATA | {"seed": 5}, trainer={"max_epochs": 1}).save_checkpoint("saved.ckpt")
    if request.param == "released":
        saved = torch.load("saved.ckpt")
        del saved["TranslationDataModule"]["run"]["fingerprint"]["held out"]
        torch.save(saved, "saved.ckpt")
    return "saved.ckpt"


def trained_on(name):
    return {index for pairs in result(name)["updates"].values() for _, index in pairs}


def validate(path, **data):
    module = make_module(**DATA | data)
    Trainer(**QUIET).validate(Model(), module, ckpt_path=path, verbose=False)
    return set(served(module, "val"))


def test_validating_under_another_seed_uses_the_checkpoints_pairs(path):
    assert validate(path, seed=0) == set(range(120)) - trained_on("first")
    assert set(served(make_module(**DATA), "val")) & trained_on("first")


def test_a_fresh_epoch_under_another_seed_keeps_them_and_so_do_its_checkpoints(path):
    options = {"trainer": {"max_epochs": 3}, "every": 1}
    with pytest.warns(UserWarning, match="fresh epoch.*seed is 5"):
        second = run("second", DATA | {"on_mismatch": "new_epoch"}, resume=path, **options)
    assert trained_on("second") == trained_on("first")
    later = f"second-saved/step={(step := min(second['updates']) + 2)}.ckpt"
    assert not validate(later, seed=9) & trained_on("first")
    assert_goes_on(run("third", DATA, resume=later, trainer={"max_epochs": 3}), second, step)


@pytest.mark.parametrize("path", ["current"], indirect=True)
def test_a_larger_share_is_refused_and_a_smaller_one_is_safe(path, recwarn):
    with pytest.raises(SeqdmError, match=r"val_share=0\.2 would validate on pairs.*val_share=0\.1"):
        validate(path, val_share=0.2)
    assert not validate(path, val_share=0.05) & trained_on("first")
    assert not [item for item in recwarn if "trained on" in str(item.message)]
    fit("all", {}, trainer={"max_epochs": 1}).save_checkpoint("all.ckpt")
    with pytest.raises(SeqdmError, match="with val_share=None"):
        validate("all.ckpt")


def test_other_text_gives_a_warning(path):
    with pytest.warns(UserWarning, match="may hold out pairs that were trained on"):
        validate(path, train=write_pairs("grown", random_pairs(150)))


def test_a_loop_must_load_the_modules_state_first():
    write_pairs("train", random_pairs(120))
    first = make_module(**DATA, seed=5)
    state, second = first.loader().state_dict(), make_module(**DATA, on_mismatch="new_epoch")
    with pytest.raises(SeqdmError, match=r"other validation pairs.*dm\.state_dict"):
        second.loader().load_state_dict(state)
    second.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="fresh epoch"):
        second.loader().load_state_dict(state)
    assert served(second, "val") == served(first, "val")
