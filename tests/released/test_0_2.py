"""What users stored with seqdm 0.2 still opens, and its runs go on."""

import shutil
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
@pytest.mark.usefixtures("without_stops")
def test_its_windows_are_kept_whatever_todays_size(mode, monkeypatch):
    monkeypatch.setattr("seqdm.plan.windows.WINDOW_TOKENS", 500)
    restore("text")
    _, loader = resumed_loader(mode)
    assert list(map(digest, islice(loader.updates(), 4))) == EXPECTED[mode]["loader"]
    again = make_module(mode).loader()
    again.load_state_dict(loader.state_dict())
    assert (again.planner.windows.count, again.epoch) == (1, loader.epoch)
    assert make_module(mode).loader().planner.windows.count > 1


@pytest.mark.parametrize("mode", sorted(WRONG.keys() - {"tag_field"}))
@pytest.mark.usefixtures("without_stops")
def test_a_run_that_was_served_wrong_rows_stops_or_goes_on_from_a_fresh_epoch(mode):
    restore("cache", "text")
    checkpoint, model = STORED / f"{mode}.ckpt", Witness()
    with pytest.raises(SeqdmError, match=r"0\.2 and earlier served wrong rows.*new_epoch"):
        make_trainer(mode).fit(Witness(), make_module(mode), ckpt_path=checkpoint)
    with pytest.raises(SeqdmError, match=r"0\.2 and earlier served wrong rows.*new_epoch"):
        resumed_loader(mode)

    module = make_module(mode, on_mismatch="new_epoch")
    with pytest.warns(UserWarning, match="from a fresh epoch"):
        make_trainer(mode).fit(model, module, ckpt_path=checkpoint)
    saved = read_json(STORED / f"{mode}.json")["module"]["vocabulary"]
    assert module.state_dict()["vocabulary"]["tokenizers"] == saved["tokenizers"]
    with pytest.warns(UserWarning, match="from a fresh epoch"):
        _, loader = resumed_loader(mode, on_mismatch="new_epoch")
    assert (loader.epoch, loader.state_dict()["updates"]) == (2, 0)
    assert list(map(digest, model.updates.values())) == list(map(digest, loader.updates()))
    assert min(map(int, model.updates)) == EXPECTED[mode]["step"]


def test_a_run_whose_tags_were_never_filled_in_is_told_how_to_add_them():
    restore("cache", "text")
    with pytest.raises(SeqdmError, match=r"add_tokens=\['<2en>'\]"):
        make_trainer("tag_field").fit(
            Witness(), make_module("tag_field"), ckpt_path=STORED / "tag_field.ckpt"
        )


@pytest.mark.parametrize("mode", ["prompt", "chat", "prefix", "ratio"])
def test_other_text_is_still_refused(mode):
    restore("text")
    tokenization = {"pretrained": STORED / f"{mode}.ckpt"}
    Path("train.en").write_text(Path("train.en").read_text("utf-8").replace("dog", "big"), "utf-8")
    with pytest.raises(SeqdmError, match=r"data is .* in the checkpoint"):
        resumed_loader(mode, tokenization=tokenization)


@pytest.mark.parametrize("mode", ["space", "ratio", "duplicates", "mask"])
@pytest.mark.usefixtures("without_stops")
def test_its_cache_is_corrected_even_without_the_text(mode):
    restore("cache")
    alone = [digest(make_module(mode).loader(split)) for split in ("train", "val", "predict")]
    restore("text")
    assert alone == [
        digest(make_module(mode).loader(split)) for split in ("train", "val", "predict")
    ]


@pytest.mark.parametrize("mode", ["cut_context", "stale_eos"])
def test_a_cache_that_cannot_be_corrected_without_its_text_opens_as_it_is(mode, caplog):
    restore("cache", "text")
    for path in [*Path().glob("train.*"), *Path().glob("val.*")]:
        path.unlink()
    assert digest(make_module(mode).loader("predict")) == EXPECTED[mode]["predict"]
    assert "as seqdm 0.2 prepared it" in caplog.text


def test_other_settings_of_the_tokenizer_are_a_mismatch():
    restore("text")
    module = make_module("plain", tokenization={"vocab_size": 280})
    with pytest.raises(SeqdmError, match="tokenizer is"):
        make_trainer("plain").fit(Witness(), module, ckpt_path=STORED / "plain.ckpt")
