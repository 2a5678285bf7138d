"""`python -m seqdm prepare` on several ranks."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from seqdm import cli
from seqdm.corpus import files
from seqdm.encode import writer
from seqdm.encode.template import Template
from tests.processes import Forked, on_ranks, torchrun
from tests.storage.test_faults import stored
from tests.support import random_pairs, write_pairs

CONFIG = """
data:
  source_lang: de
  target_lang: en
  train: [part*, table.tsv]
  val_share: 0.05
  predict: part0
  tokenization: {vocab_size: 330}
"""
PREPARE = ["prepare", "-c", "config.yaml", "--cache_dir"]


@pytest.fixture
def alone():
    for part in range(5):
        write_pairs(f"part{part}", random_pairs(300, part))
    rows = [f"{source}\t{target}\n\n" for source, target in random_pairs(200, 9)]
    Path("table.tsv").write_text("".join(["de\ten\n", *rows]), "utf-8")
    Path("config.yaml").write_text(CONFIG)
    assert cli.main([*PREPARE, "alone"]) == 0
    return stored("alone")


def prepare(fault="pass", *flags):
    """`fault` runs before each chunk is encoded."""
    files.BLOCK_BYTES, original, calls = 4096, Template.encode, []

    def encode(self, columns):
        calls.append(columns["source"])
        names = {"rank": int(os.environ["RANK"]), "calls": len(calls), "os": os, "signal": signal}
        exec(fault, names)
        print(f"encoded {len(columns['source'])} pairs", flush=True)
        return original(self, columns)

    Template.encode = encode
    own = [flag.format(**os.environ) for flag in flags]
    sys.exit(cli.main([*PREPARE, "cache", *own], joins_ranks=True))


def pairs_encoded(output):
    return sum(map(int, re.findall(r"encoded (\d+)", output)))


def test_two_nodes_under_torchrun_write_what_one_process_does(alone):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["-m", "seqdm", *PREPARE, "cache"]
    nodes = [Forked(torchrun, [*flags, f"--node-rank={at}", *command]) for at in range(2)]
    ends = [(status, "Prepared in" in output) for status, output in map(Forked.wait, nodes)]
    assert ends == [(0, True), (0, False)]
    assert stored("cache") == alone


def test_a_killed_run_goes_on_with_other_ranks(alone):
    kill = "if rank == 1 and calls == 5: os.kill(os.getpid(), signal.SIGKILL)"
    leader, _ = on_ranks(2, prepare, kill, succeeds=False)
    assert "Rank 1 has stopped" in leader
    assert "Traceback" not in leader
    written = writer.read_record(next(Path("cache").glob("corpora/*/.journal.json")))["pairs"]
    shares = list(map(pairs_encoded, on_ranks(3, prepare)))
    assert stored("cache") == alone
    assert written > 300
    assert sum(shares) == 1500 - written + 200 + (75 + 10) + 300
    assert max(shares) < sum(shares) / 2


def test_an_error_on_one_rank_stops_all_with_its_message(alone):
    fault = "if rank == 2 and calls == 2: raise MemoryError('no room')"
    for output in on_ranks(3, prepare, fault, succeeds=False):
        assert "seqdm: error: On rank 2: MemoryError('no room')" in output
    assert list(Path("cache").glob("corpora/*.partial"))


def test_bad_text_stops_all_with_its_place(alone):
    Path("part3.de").write_bytes(Path("part3.de").read_bytes() + b"\xff\n")
    [tokenizer] = Path("alone").glob("tokenizers/*/tokenizer.json")
    given = f"--tokenization={{{{pretrained: {tokenizer}, vocab_size: 37000}}}}"
    for output in on_ranks(3, prepare, "pass", given, succeeds=False):
        assert "part3.de, line 301: byte 0xff" in output


def test_ranks_with_other_settings_are_refused(alone):
    for output in on_ranks(2, prepare, "pass", "--seed={RANK}", succeeds=False):
        assert "seed is 0 on rank 0 and 1 on rank 1" in output


def test_a_world_size_without_a_launcher_is_named(alone, monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    assert cli.main([*PREPARE, "cache"], joins_ranks=True) == 1
    assert "Start all with torchrun" in capsys.readouterr().err
    assert cli.main([*PREPARE, "cache"]) == 0
