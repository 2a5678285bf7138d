"""What users stored with seqdm 0.2 still opens, and its runs go on."""

import re
import shutil
import warnings
from itertools import islice
from pathlib import Path

import pytest

from seqdm import SeqdmError
from tests.released.record_0_1 import Witness, make_trainer
from tests.released.record_0_2 import RIGHT, WRONG, digest, make_module
from tests.support import read_json

STORED = Path(__file__).parent / "stored/0.2.0"
EXPECTED = read_json(STORED / "expected.json")
PARTS = pytest.mark.parametrize("parts", [["cache"], ["text"], ["cache", "text"]], ids="+".join)
pytestmark = pytest.mark.filterwarnings(
    "ignore:An epoch's", "ignore:.*are dropped", "ignore:.*seqdm inspect"
)


def restore(*parts):
    for part in parts:
        shutil.copytree(STORED / part, "." if part == "text" else part, dirs_exist_ok=True)


def resumed_loader(mode, **changes):
    states, module = read_json(STORED / f"{mode}.json"), make_module(mode, **changes)
    module.load_state_dict(states["module"])
    loader = module.loader()
    loader.load_state_dict(states["loader"])
    return module, loader


@pytest.mark.parametrize("mode", RIGHT)
@PARTS
def test_a_checkpoint_goes_on_with_the_same_batches(mode, parts):
    restore(*parts)
    model, expected = Witness(), EXPECTED[mode]
    make_trainer(mode).fit(model, make_module(mode), ckpt_path=STORED / f"{mode}.ckpt")
    rest = {at: found for at, found in expected["updates"].items() if int(at) >= expected["step"]}
    assert model.digests() == {"updates": rest, "val": expected["val"]}


@pytest.mark.parametrize("mode", [*RIGHT, "windows"])
@PARTS
def test_a_loaders_state_goes_on_with_the_same_batches(mode, parts):
    restore(*parts)
    module, loader = resumed_loader(mode)
    assert list(map(digest, islice(loader.updates(), 4))) == EXPECTED[mode]["loader"]
    assert digest(module.loader("predict")) == EXPECTED[mode]["predict"]


@pytest.mark.parametrize("mode", ["plain", "prefix", "chat", "sentencepiece"])
def test_an_exported_tokenizer_gives_the_same_ids(mode):
    restore("text")
    module = make_module(mode, tokenization={"pretrained": STORED / "exported" / mode})
    assert digest(module.loader("predict")) == EXPECTED[mode]["predict"]


@pytest.mark.parametrize("mode", ["dropout", "capitals", "transform", "chat_dropout"])
def test_its_windows_are_kept_whatever_todays_size(mode, monkeypatch):
    monkeypatch.setattr("seqdm.plan.windows.WINDOW_TOKENS", 500)
    restore("text")
    _, loader = resumed_loader(mode)
    assert list(map(digest, islice(loader.updates(), 4))) == EXPECTED[mode]["loader"]
    again = make_module(mode).loader()
    again.load_state_dict(loader.state_dict())
    assert (again.planner.windows.count, again.epoch) == (1, loader.epoch)
    assert make_module(mode).loader().planner.windows.count > 1


# For each run that was served wrong rows: what its one warning says, and the epoch that it is in.
CORRECTIONS = {
    "space": ("ended some prompts differently", 2),
    "cut_context": ("cut long pairs inside a prompt", 2),
    "ratio": ("count in max_ratio", 2),
    "duplicates": ("under different prompts for duplicates", 2),
    "mask": ("a transform's special tokens", 2),
    "noise": ("cased some targets without their sources", 2),
    "stale_eos": ("an earlier eos.*at its position", 1),
    "tag_field": ("tells no languages apart", 1),
}


@pytest.mark.parametrize("mode", WRONG)
def test_a_run_that_was_served_wrong_rows_goes_on_after_one_warning(mode):
    restore("cache", "text")
    (message, epoch), model, module = CORRECTIONS[mode], Witness(), make_module(mode)
    with warnings.catch_warnings(record=True, action="always") as warned:
        make_trainer(mode).fit(model, module, ckpt_path=STORED / f"{mode}.ckpt")
    assert sum(bool(re.search(message, str(item.message))) for item in warned) == 1
    states = read_json(STORED / f"{mode}.json")
    assert (
        module.state_dict()["vocabulary"]["tokenizers"]
        == states["module"]["vocabulary"]["tokenizers"]
    )

    with pytest.warns(UserWarning, match=message):
        _, loader = resumed_loader(mode)
    assert (loader.epoch, loader.state_dict()["updates"]) == (epoch, 1 if epoch == 1 else 0)
    rest = [digest(update) for _ in range(epoch, 3) for update in loader.updates()]
    assert list(map(digest, model.updates.values())) == rest
    assert min(map(int, model.updates)) == EXPECTED[mode]["step"]
    with warnings.catch_warnings(action="error"):  # its next state needs no correction
        loader.load_state_dict(loader.state_dict())


@pytest.mark.parametrize("mode", ["prompt", "chat", "prefix", "ratio"])
def test_other_text_is_still_refused(mode):
    restore("text")
    tokenization = {"pretrained": STORED / f"{mode}.ckpt"}
    Path("train.en").write_text(Path("train.en").read_text("utf-8").replace("dog", "big"), "utf-8")
    with pytest.raises(SeqdmError, match=r"data is .* in the checkpoint"):
        resumed_loader(mode, tokenization=tokenization)


@pytest.mark.parametrize("mode", ["space", "ratio", "duplicates", "mask"])
def test_its_cache_is_corrected_even_without_the_text(mode):
    restore("cache")
    alone = [digest(make_module(mode).loader(split)) for split in ("train", "val", "predict")]
    restore("text")
    assert alone == [
        digest(make_module(mode).loader(split)) for split in ("train", "val", "predict")
    ]


@pytest.mark.parametrize("mode", ["cut_context", "stale_eos", "tag_field"])
def test_a_cache_that_cannot_be_corrected_without_its_text_opens_as_it_is(mode, caplog):
    restore("cache", "text")
    for path in [*Path().glob("train.*"), *Path().glob("val.*")]:
        path.unlink()
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert digest(make_module(mode).loader("predict")) == EXPECTED[mode]["predict"]
    assert "as seqdm 0.2 prepared it" in caplog.text or "no languages apart" in str(
        warned[0].message
    )
