"""Real processes, forked from one that has imported torch and Lightning, which takes seconds."""

import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
import traceback
from multiprocessing import forkserver
from typing import NamedTuple
from unittest import mock

import psutil

from tests.support import child_environment

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.harness", "torch._dynamo", "seqdm.hf", "tests.overheads"])


class Outcome(NamedTuple):
    status: int
    output: str


class Forked:
    def __init__(self, function, *arguments, env=None):
        with mock.patch.dict(os.environ, child_environment(), clear=True):
            forkserver.ensure_running()
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 (closed by `wait`)
        env = child_environment() | (env or {})
        self._process = _CONTEXT.Process(
            target=_run, args=(function, arguments, env, self._log.name)
        )
        self._process.start()

    def wait(self, seconds=300):
        self._process.join(seconds)
        self._process.kill()
        self._process.join()
        with self._log:
            return Outcome(self._process.exitcode, self._log.read())


def _run(function, arguments, env, log):
    os.environ.clear()
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    multiprocessing.set_start_method(None, force=True)
    try:
        function(*arguments)
    except Exception:
        traceback.print_exc()
        sys.exit(1)


def run_script(path, *arguments):
    """Run a file as `python path arguments` would. Returns the output."""
    status, output = Forked(_as_main, list(map(str, [path, *arguments]))).wait()
    assert not status, output[-6000:]
    return output


def _as_main(command):
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def torchrun(arguments):
    """The launcher itself, whose ranks are fresh interpreters."""
    from torch.distributed.run import main

    main(arguments)


def on_ranks(count, function, *arguments, nodes=1, succeeds=True):
    """Call `function` on each rank, in the environment that torchrun gives. Returns the outputs."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ranks, each = [], count // nodes
    for rank in range(count):
        env = {"RANK": rank, "LOCAL_RANK": rank % each, "GROUP_RANK": rank // each}
        env |= {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": each, "TORCHELASTIC_RUN_ID": "test"}
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        ranks.append(Forked(function, *arguments, env={key: str(env[key]) for key in env}))
    outcomes = [rank.wait() for rank in ranks]
    report = "\n".join(outcome.output[-4000:] for outcome in outcomes)
    assert all((outcome.status == 0) == succeeds for outcome in outcomes), report
    return [outcome.output for outcome in outcomes]


def live_workers():
    """Child processes, apart from the helpers that multiprocessing keeps until Python exits."""
    own = psutil.Process()

    def is_helper(command):
        named = any(name in " ".join(command) for name in ("resource_tracker", "forkserver"))
        return named and command != own.cmdline()

    children = [item for item in own.children(True) if item.status() != "zombie"]
    return [item for item in children if not is_helper(item.cmdline())]
