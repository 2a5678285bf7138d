import inspect
import re
import shutil
from importlib.util import find_spec
from itertools import takewhile

import pytest
import yaml

import seqdm
from tests.examples import PAGES, blocks_of, run_blocks, write_data, write_models
from tests.support import ROOT

# The loops run on several processes, in tests/integration/test_loops.py.
WITH_CODE = [page for page in PAGES if blocks_of(page) and page.name != "loops.md"]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_the_examples_run(page, monkeypatch):
    blocks = blocks_of(page)
    # A published model is slow on a CPU. The recipes never run theirs.
    has_published_model = page.name != "recipes.md" and any("AutoModel" in text for text in blocks)
    write_data(train=12 if has_published_model else 180)
    if page.name == "recipes.md":
        monkeypatch.setenv("MODEL", write_models())
    if not find_spec("transformers"):  # the examples before its first use must run without it
        blocks = list(takewhile(lambda block: "transformers" not in block, blocks))
    if not blocks:
        pytest.skip("needs transformers")
    names = run_blocks(blocks)
    assert names["dm"].report()["splits"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ]


def test_the_reference_names_every_public_name_and_argument():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text("utf-8")))
    for name in seqdm.__all__:
        kind = getattr(seqdm, name)
        arguments = [] if name in ("Batch", "SeqdmError") else inspect.signature(kind).parameters
        assert not {name, *arguments} - words
    members = {name for name in vars(seqdm.TranslationDataModule) if not name.startswith("_")}
    assert not members - words


def test_the_readmes_config_gives_twelve_directions():
    [config] = re.findall(r"^```yaml\n(.*?)^```", PAGES[0].read_text("utf-8"), re.S | re.M)
    write_data()
    for split in ("train", "val"):
        shutil.copy(f"data/{split}.de", f"data/{split}.cs")
    module = seqdm.TranslationDataModule(**yaml.safe_load(config)["data"]["init_args"])
    assert len(module.loader("val")) == 12
