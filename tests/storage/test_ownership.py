"""Who may read a cache, and whose text it stands in for."""

import shutil
import stat
import sys
from pathlib import Path

import pytest

from seqdm import SeqdmError
from tests.support import make_module, served, write_pairs


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_a_new_cache_is_private_and_an_existing_folder_keeps_its_mode():
    Path("team").mkdir()
    Path("team").chmod(0o775)
    for folder, mode in {"new/cache": 0o700, "team": 0o775}.items():
        make_module(write_pairs("train", [("a", "x")]), cache_dir=folder).prepare_data()
        assert stat.S_IMODE(Path(folder).stat().st_mode) == mode


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Goes into a project's folder, and returns the arguments that all projects share."""

    def enter_project(name):
        (tmp_path / name / "data").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        return {"train": "data/train", "cache_dir": tmp_path / "shared"}

    return enter_project


def prepare_and_delete_text(arguments, word):
    write_pairs("data/train", [(word, "x")])
    make_module(**arguments).prepare_data()
    shutil.rmtree("data")


def test_each_project_is_served_its_own_absent_corpus(enter):
    for name in ("first", "second"):
        prepare_and_delete_text(enter(name), name)
    for name in ("first", "second"):
        assert served(make_module(**enter(name))) == {0: (name, "x")}
    with pytest.raises(SeqdmError, match=r"third.data.train is absent(?=.*first)(?=.*second)"):
        make_module(**enter("third")).prepare_data()


def test_a_cache_stands_in_elsewhere_if_its_projects_agree(enter):
    for name in ("first", "second"):
        prepare_and_delete_text(enter(name), "same")
    assert served(make_module(**enter("third"))) == {0: ("same", "x")}


def test_each_project_is_served_its_own_absent_tokenizer(enter):
    def module_in(name):
        arguments = enter(name)
        write_pairs("data/train", [("a", "x")])
        return make_module(**arguments, tokenization={"kind": "word", "vocab_file": "words.txt"})

    ids = {}
    for name, words in {"first": "a\nx\n", "second": "x\nb\na\n"}.items():
        module = module_in(name)
        Path("words.txt").write_text(words)
        ids[name] = module.encode(["a"])
        Path("words.txt").unlink()
    assert {name: module_in(name).encode(["a"]) for name in ids} == ids
    with pytest.raises(SeqdmError, match="different inputs of that name"):
        module_in("third").prepare_data()
