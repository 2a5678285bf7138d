"""Measure seqdm and its peers on one corpus, and print a Markdown table."""

import argparse
import os
import platform
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from benchmarks import planning, preparing
from benchmarks.measuring import isolated

Row = tuple[str, str, str, str]
PARTS = ("encoding", "cold", "serving", "planning", "augmenting")


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work = args, work
        self.files = [f"{args.corpus.resolve()}.{lang}" for lang in args.langs]
        self.whole = self.arguments(args.corpus.resolve(), "whole")
        self.cold = isolated(preparing.seqdm_prepare, arguments=self.whole)
        [self.tokenizer] = work.glob("whole/tokenizers/*/tokenizer.json")
        self.pairs = self.cold["pairs"]
        self.some_pairs = min(args.subset, self.pairs)
        self.some_files = [work / f"subset.{lang}" for lang in args.langs]
        for name, subset in zip(self.files, self.some_files, strict=True):
            with Path(name).open("rb") as source, subset.open("wb") as target:
                target.writelines(islice(source, args.subset))
        self._mapped: float | None = None

    def arguments(self, prefix: Path, cache: str, **more: object) -> dict[str, object]:
        langs = dict(zip(("source_lang", "target_lang"), self.args.langs, strict=True))
        return {**langs, "train": prefix, "cache_dir": self.work / cache, **more}

    def mapped(self) -> float:
        files = {"files": self.some_files, "tokenizer_file": self.tokenizer}
        if self._mapped is None:
            self._mapped = isolated(preparing.datasets_map, **files, folder=self.work)["seconds"]
        return self._mapped

    def encoding(self) -> Iterator[Row]:
        given = {"tokenization": {"pretrained": self.tokenizer}}
        some, whole = (
            isolated(preparing.seqdm_prepare, arguments=self.arguments(prefix, "given", **given))
            for prefix in (self.work / "subset", self.args.corpus.resolve())
        )
        title = f"Text to prepared data, tokenizer given, {self.some_pairs:,} pairs"
        yield faster(title, some["seconds"], "`datasets.map`", self.mapped())
        checks = some["check_seconds"]
        added = f"{checks / (some['seconds'] - checks):+.0%}"
        yield "Of which the checks for findings", f"{checks:.2f} s", "the rest", added
        if find_spec("sockeye"):
            folder = self.work / "sockeye"
            theirs = isolated(preparing.sockeye_prepare, files=self.some_files, folder=folder)
            yield faster(title, some["seconds"], "Sockeye, words only", theirs["seconds"])
        yield (
            f"Peak memory, tokenizer given, {self.pairs:,} pairs",
            f"{whole['peak_mb']:,.0f} MB",
            f"{some['peak_mb']:,.0f} MB for {self.some_pairs:,} pairs",
            f"{whole['peak_mb'] / some['peak_mb']:.2f}x",
        )

    def cold_start(self) -> Iterator[Row]:
        full, cold = self.work / "everything.json", self.cold
        trained = isolated(preparing.train_on_everything, files=self.files, tokenizer_file=full)
        mapped = self.mapped() * self.pairs / self.some_pairs
        peer = (
            f"training on everything ({trained['seconds']:.0f} s) plus `datasets.map` "
            f"(extrapolated from {self.some_pairs:,} pairs)"
        )
        title = f"Cold start with tokenizer training, {self.pairs:,} pairs"
        yield faster(title, cold["seconds"], peer, trained["seconds"] + mapped)
        yield "Of which the tokenizer", f"{cold['tokenizer_seconds']:.1f} s", "", ""
        yield "Peak memory in that cold start", f"{cold['peak_mb']:,.0f} MB", "", ""
        size = f"{cold['disk_bytes'] / self.pairs:.0f} bytes"
        yield f"Disk for a pair of {cold['tokens'] / self.pairs:.0f} tokens", size, "", ""
        step = max(1, self.pairs // 50_000)
        ours, theirs = isolated(
            preparing.count_tokens,
            files=self.files,
            tokenizer_files=[self.tokenizer, full],
            step=step,
        )["tokens"]
        title = f"Tokens in every {step}th pair, tokenizer trained on a sample"
        yield title, f"{ours:,}", f"trained on everything: {theirs:,}", f"{ours / theirs - 1:+.2%}"

    def serving(self) -> Iterator[Row]:
        from benchmarks import serving

        rates = isolated(serving.throughput, arguments=self.whole, tokenizer_file=self.tokenizer)
        peers = {"transformers": "`DataCollatorForSeq2Seq`", "pad_sequence": "mmap, `pad_sequence`"}
        for key, peer in peers.items():
            yield (
                "Serving 4,096-token batches, one process",
                f"{rates['seqdm'] / 1e6:.1f}M tokens/s",
                f"{peer}: {rates[key] / 1e6:.1f}M",
                f"{rates['seqdm'] / rates[key]:.1f}x",
            )
        for title in ("Warm start", "Resume at update 1,000"):
            checkpoint = self.work / "run.ckpt"
            started = isolated(serving.first_batch, arguments=self.whole, checkpoint=checkpoint)
            yield f"{title} to the first batch", f"{started['seconds']:.2f} s", "", ""
        for method in ("fork", "spawn"):
            memory = isolated(serving.worker_memory, arguments=self.whole, start_method=method)
            yield (
                f"Private memory of a worker ({method})",
                f"{memory['busy_mb']:.0f} MB",
                f"an idle worker: {memory['idle_mb']:.0f} MB",
                f"{memory['busy_mb'] - memory['idle_mb']:+.0f} MB",
            )
        if self.args.multi30k:
            prefix = self.args.multi30k.resolve()
            wait = isolated(serving.data_wait, prefix=prefix, cache_dir=self.work / "multi30k")
            title = "Waiting for data in a Multi30k training step, no workers"
            yield title, f"{wait['ms_a_batch']:.2f} ms", "", f"{wait['share']:.2%} of the step"

    def planning(self) -> Iterator[Row]:
        times = isolated(planning.one_epoch, arguments=self.whole)
        for title, key in (("the first epoch", "first"), ("a later epoch", "later")):
            peer = "two stable argsorts and the cut"
            yield faster(f"Planning {title}", times[key], peer, times["argsorts"])
        small, large = (
            isolated(planning.at_scale, arguments=self.whole, factor=n) for n in (1, 10)
        )
        yield (
            f"Planning and serving one rank of 8, {large['pairs']:,} synthetic pairs",
            f"{large['seconds']:.2f} s",
            f"{small['seconds']:.2f} s for a tenth as many",
            f"{large['seconds'] / small['seconds']:.1f}x the time",
        )
        yield "Peak memory of a rank in that", f"{large['bytes_a_pair']:.1f} bytes a pair", "", ""

    def augmenting(self) -> Iterator[Row]:
        from benchmarks import augmenting

        given = {"tokenization": {"pretrained": self.tokenizer}}
        some, whole = (
            self.arguments(prefix, "augmented", **given)
            for prefix in (self.work / "subset", self.args.corpus.resolve())
        )
        for arguments in (some, whole):
            isolated(augmenting.prepare, arguments=arguments)
        one = isolated(augmenting.serve, arguments=whole, world_size=1, update=0)
        eighth = isolated(augmenting.serve, arguments=whole, world_size=8, update=1000)
        small = isolated(augmenting.serve, arguments=some, world_size=8, update=0)
        starts = f"{one['first']:.1f} s", f"on resume: {eighth['first']:.1f} s"
        yield "Augmented: to the first batch", *starts, ""
        yield "Augmented: rank 0 of 8", f"{eighth['rate'] / 1e6:.2f}M tokens/s", "", ""
        memory = f"{eighth['mb']:,.0f} MB", f"{small['mb']:,.0f} MB for {self.some_pairs:,} pairs"
        yield "Augmented: a rank's own memory", *memory, ""
        if find_spec("opustrainer"):
            files = {"files": self.some_files, "tokenizer_file": self.tokenizer}
            theirs = isolated(augmenting.with_opustrainer, **files)["rate"]
            peer = f"OpusTrainer and `tokenizers`: {theirs / 1e6:.2f}M"
            ours = f"{one['rate'] / 1e6:.2f}M tokens/s"
            yield "Augmented: one rank", ours, peer, f"{one['rate'] / theirs:.1f}x"


def faster(title: str, ours: float, peer: str, theirs: float) -> Row:
    return title, f"{ours:,.2f} s", f"{peer}: {theirs:,.2f} s", f"{theirs / ours:.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("corpus", type=Path, help="the prefix of two plain line-aligned files")
    parser.add_argument("--langs", nargs=2, default=["de", "en"], metavar=("SOURCE", "TARGET"))
    parser.add_argument("--subset", type=int, default=1_000_000, help="pairs for the slow peers")
    parser.add_argument("--multi30k", type=Path, help="the prefix of Multi30k's training files")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="seqdm-benchmark-") as work:
        bench = Bench(args, Path(work))
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
        print("| Work | seqdm | Compared with | Result |\n|---|---|---|---|")
        parts = (bench.encoding, bench.cold_start, bench.serving, bench.planning, bench.augmenting)
        for name, part in zip(PARTS, parts, strict=True):
            for row in part() if name in args.only else ():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
