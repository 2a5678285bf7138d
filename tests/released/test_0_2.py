"""What users stored with seqdm 0.2 still opens, and its runs go on."""

import shutil
from itertools import islice
from pathlib import Path

import pytest

from tests.released.record_0_1 import Witness, make_trainer
from tests.released.record_0_2 import RIGHT, digest, make_module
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
