"""Preparation in real processes that are killed, raced and run out of space."""

import errno
import os
import signal
import sys
from pathlib import Path

import pytest

from seqdm import SeqdmError
from seqdm.encode import writer
from seqdm.storage import cache as entries
from tests.processes import Forked
from tests.support import make_module, random_pairs, served, write_pairs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
PREPARE = """
import os, resource, signal, sys, time
from seqdm import SeqdmError
from seqdm.pinned import Pinned
from seqdm.pipeline import prepare
from seqdm.options.settings import Settings
from seqdm.corpus import files
from seqdm.encode import writer

files.BLOCK_BYTES = 4096
write_record, shards = writer.write_record, []

def journal(path, record):
    shards.append(path)
    {before_journal}
    write_record(path, record)

writer.write_record = journal
settings = Settings(
    source_lang="de", target_lang="en", train="train", cache_dir="cache",
    tokenization=dict(vocab_size=330),
)
try:
    prepare(settings, Pinned(), ["train"])
except SeqdmError as error:
    sys.exit(str(error))
"""


def start_preparing(before_journal):
    return Forked(exec, PREPARE.format(before_journal=before_journal), {})


def stored(cache):
    files = Path(cache).glob("corpora/*/*")
    return {path.relative_to(cache): path.read_bytes() for path in files}


@pytest.fixture
def clean():
    write_pairs("train", random_pairs(2000))
    make_module(cache_dir="clean").prepare_data()
    return stored("clean")


@pytest.mark.parametrize("shard", [1, 6])
def test_a_killed_preparation_goes_on_from_its_finished_shards(clean, shard):
    kill = f"if len(shards) == {shard}: os.kill(os.getpid(), signal.SIGKILL)"
    assert start_preparing(kill).wait().status == -signal.SIGKILL
    assert [path.suffix for path in Path("cache/corpora").iterdir()] == [".partial"]

    encoded, original = [], writer.encode_shard
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            writer,
            "encode_shard",
            lambda *given: encoded.append(len(given[-1].chunk)) or original(*given),
        )
        make_module(cache_dir="cache").prepare_data()
    assert stored("cache") == clean
    assert (sum(encoded) < 1700) == (shard > 1)


def test_two_at_once_prepare_once(clean):
    processes = [start_preparing("print('shard'); time.sleep(0.05)") for _ in range(2)]
    ends = [(status, "shard" in output) for status, output in map(Forked.wait, processes)]
    assert sorted(ends) == [(0, False), (0, True)]
    assert stored("cache") == clean


def test_a_full_disk_is_one_message_and_the_next_run_is_clean(clean):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    status, output = start_preparing(limit).wait()
    assert status and "Cannot write prepared data" in output
    assert "Traceback" not in output
    status, output = start_preparing("pass").wait()
    assert not status and "Going on from" in output
    assert stored("cache") == clean


def test_text_that_changes_while_it_is_read_is_not_published(small_shards, monkeypatch):
    write_pairs("train", random_pairs(200))
    original = writer.encode_shard

    def encode(*arguments):
        Path("train.de").write_bytes(Path("train.de").read_bytes().replace(b"k", b"q"))
        return original(*arguments)

    monkeypatch.setattr(writer, "encode_shard", encode)
    with pytest.raises(SeqdmError, match=r"train\.de changed while it was being read"):
        make_module().prepare_data()
    assert not stored("cache")


@pytest.mark.parametrize("looks", [2, 1000])
def test_a_whole_entry_survives_a_node_that_cannot_see_its_manifest(looks, clean, monkeypatch):
    """As on NFS, which remembers "not found" from before another node finished."""

    def inodes():
        files = Path("clean").glob("corpora/*/*.*")
        return {path: path.stat().st_ino for path in files if path.name != "manifest.json"}

    before, hidden, read_record = inodes(), iter(range(looks)), entries.read_record

    def stale(path):
        is_hidden = "corpora" in path.parts and next(hidden, None) is not None
        return None if is_hidden else read_record(path)

    monkeypatch.setattr(entries, "read_record", stale)
    assert len(served(make_module(cache_dir="clean"))) == 2000
    assert inodes() == before and stored("clean") == clean


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named(code, clean, monkeypatch):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", fail)
    with pytest.raises(SeqdmError, match="no working file locks"):
        make_module(cache_dir="cache").prepare_data()
    assert len(served(make_module(cache_dir="clean"))) == 2000
