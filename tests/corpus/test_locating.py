"""Which files a pattern stands for, and whether they belong together."""

from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from tests.support import INPUTS, make_module, served, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")


def test_globs_name_the_files_without_a_partner():
    corpus = Corpus(source=INPUTS / "shards/*.de", target=INPUTS / "shards/*.en")
    with pytest.raises(SeqdmError, match=r"shards/a\.de, .*shards/c\.en would each get"):
        make_module(corpus).prepare_data()


def test_globs_read_shards_in_natural_order_and_name_their_lines():
    for number in (1, 2, 10):
        write_pairs(f"part-{number}", [(f"a{number}", "x"), ("b", "" if number == 10 else "y")])
    for corpus in ("part-*", Corpus(source="part-*.de", target="part-*.en")):
        module = make_module(corpus)
        assert [pair[0] for pair in served(module).values()] == ["a1", "b", "a2", "b", "a10"]
        example = module.report()["splits"]["train"][0]["dropped"]["empty"]["examples"][0]
        assert (example["file"], example["line"]) == ("part-10.de | part-10.en", 2)
    Path("part-2.en").unlink()
    with pytest.raises(SeqdmError, match="part-2 has a file for only one"):
        make_module("part-*").prepare_data()
