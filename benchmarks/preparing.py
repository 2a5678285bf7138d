"""From text to prepared data."""

import socket
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.measuring import PeakMemory, private_mb, timed
from benchmarks.texts import lines_of


def seqdm_prepare(arguments: dict[str, Any]) -> dict[str, Any]:
    """All of prepare_data: digest, tokenizer, checks, encoding, hashing and synced writes."""
    from seqdm.options.settings import Settings
    from seqdm.pinned import Pinned
    from seqdm.pipeline import prepare, with_findings

    settings = Settings(**arguments)
    with PeakMemory() as resident, PeakMemory(private_mb) as private:
        start = time.perf_counter()
        prepared = prepare(settings, Pinned(), [])
        tokenizer_seconds = time.perf_counter() - start
        prepared = prepare(settings, Pinned(), ["train"], prepared)
        check_seconds = timed(lambda: with_findings(prepared, ["train"]))
        seconds = time.perf_counter() - start
    store = prepared.corpora("train")[0].store
    return {
        "seconds": seconds,
        "check_seconds": check_seconds,
        "tokenizer_seconds": tokenizer_seconds,
        "peak_mb": resident.mb,
        "private_mb": private.mb,
        "pairs": len(store),
        "tokens": sum(int(store[f"{side}.offsets"][-1]) for side in store.sides),
        "disk_bytes": sum(file["bytes"] for file in store.entry.manifest["files"].values()),
    }


def on_ranks(arguments: dict[str, Any], nodes: int) -> dict[str, Any]:
    """Each rank's CPU seconds in `python -m seqdm prepare`, one to a node on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    run = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}"]
    run += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    flags = [f"--{name}={value}" for name, value in arguments.items()]
    started = [
        subprocess.Popen(
            [*run, f"--node-rank={at}", "-m", "benchmarks.rank", "prepare", *flags],
            stdout=subprocess.PIPE,
        )
        for at in range(nodes)
    ]
    seconds = [float(node.communicate()[0].split()[-1]) for node in started]
    [manifest] = Path(arguments["cache_dir"]).glob("corpora/*/manifest.json")
    return {"cpu_seconds": seconds, "manifest": manifest.read_text()}


def count_tokens(files: list[str], tokenizer_files: list[str], step: int) -> dict[str, Any]:
    """Each tokenizer's tokens in every `step`-th line."""
    from tokenizers import Tokenizer

    texts = [line for path in files for line in islice(lines_of(path), 0, None, step)]
    encoded = (
        Tokenizer.from_file(name).encode_batch_fast(texts, add_special_tokens=False)
        for name in tokenizer_files
    )
    return {"tokens": [sum(map(len, encodings)) for encodings in encoded]}
