"""The rows of the table, part by part."""

import gzip
import shutil
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from benchmarks import (
    augmenting,
    denoising,
    directions,
    long_texts,
    planning,
    preparing,
    serving,
    texts,
)
from benchmarks.measuring import isolated
from seqdm.corpus.split_corpus import MARKS

Row = tuple[str, str, str, str]
PARTS = (
    "encoding",
    "scripts",
    "tables",
    "cold",
    "ranks",
    "serving",
    "planning",
    "augmenting",
    "paragraphs",
    "windows",
    "directions",
    "monolingual",
    "documents",
)
T5, XLMR = "google-t5/t5-small", "FacebookAI/xlm-roberta-base"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Table:
    """Each of PARTS is a method. `data` is the folder of public corpora, if there is one."""

    def __init__(
        self,
        corpus: Path,
        langs: list[str],
        subset: int,
        data: Path | None,
        multi30k: Path | None,
        work: Path,
    ) -> None:
        self.corpus, self.langs, self.work = corpus, langs, work
        self.data, self.multi30k = data, multi30k
        self.whole = self._arguments(corpus, "whole")
        self._cold = isolated(preparing.seqdm_prepare, arguments=self.whole)
        self.tokenizer = self._tokenizer_in("whole")
        self.pairs = self._cold["pairs"]
        self.some_pairs = min(subset, self.pairs)
        self.some = self._first(self.some_pairs)
        self._mapped = cache(self._map)

    def encoding(self) -> Iterator[Row]:
        title = f"{self.some_pairs:,} pairs, byte-level BPE"
        some, whole = (self._prepare(one, self.tokenizer) for one in (self.some, self.corpus))
        yield faster(
            title, some["seconds"], "`datasets.map`", self._mapped(self.some, self.tokenizer)
        )
        if find_spec("sockeye"):
            files, folder = self._files(self.some), self.work / "sockeye"
            theirs = isolated(preparing.sockeye_prepare, files=files, folder=folder)["seconds"]
            yield faster(title, some["seconds"], "Sockeye, words only", theirs)
        checks = some["check_seconds"]
        added = f"{checks / (some['seconds'] - checks):+.0%}"
        yield "Of which the checks for findings", f"{checks:.2f} s", "the rest", added
        yield (
            f"Peak memory, {self.pairs:,} pairs, byte-level BPE",
            _memory(whole),
            f"{_memory(some)} for {self.some_pairs:,} pairs",
            f"{whole['private_mb'] / some['private_mb']:.2f}x the private",
        )
        given = {
            "t5-small": hf_hub_download(T5, "tokenizer.json"),
            "xlm-roberta-base": hf_hub_download(XLMR, "tokenizer.json"),
            "t5-small's SentencePiece model": hf_hub_download(T5, "spiece.model"),
            "37,000 words": self._trained(self.some, kind="word"),
        }
        for count in (self.some_pairs, self.some_pairs // 5):
            prefix = self._first(count)
            for name, file in given.items():
                yield self._beside_map(f"{count:,} pairs, {name}", prefix, Path(file))

    def scripts(self) -> Iterator[Row]:
        if not self.data:
            return
        news, captions = texts.ntrex(self.data), texts.multi30k(self.data)
        corpora = {
            "NTREX and Multi30k in all directions (lines 8 and 6 times)": texts.every_direction(
                news, captions
            ),
            "the same (lines 40 and 12 times)": texts.every_direction(*[news] * 5, *[captions] * 2),
            "NTREX alone (lines 40 times)": texts.every_direction(news) * 5,
            "NTREX and Multi30k (no line twice)": texts.every_line_once(news, captions),
        }
        for at, (name, pairs) in enumerate(corpora.items()):
            prefix = texts.write_aligned(self.work / f"scripts{at}", self.langs, pairs)
            title = f"{len(pairs):,} pairs of {name}, BPE"
            yield self._beside_map(title, prefix, self._trained(prefix))
        pairs = texts.spliced_japanese(self.data, 300_000)
        cold = self._prepare(texts.write_aligned(self.work / "japanese", self.langs, pairs))
        title = f"Cold start, {cold['pairs']:,} pairs of spliced Japanese, BPE"
        yield title, f"{cold['seconds']:.1f} s, at the peak {_memory(cold)}", "", ""

    def tables(self) -> Iterator[Row]:
        plain = self._prepare(self.some, self.tokenizer)["seconds"]
        for kind in ("TSV", "CSV", "JSONL", "Parquet"):
            path = self.work / f"table.{kind.lower()}"
            texts.write_table(path, self.langs, texts.pairs_of(self._files(self.some)))
            ours = self._prepare(path, self.tokenizer)["seconds"]
            path.unlink()
            times = f"{ours:.2f} s", f"two plain files: {plain:.2f} s"
            yield (
                f"{self.some_pairs:,} pairs as {kind}, BPE",
                *times,
                f"{ours / plain:.2f}x the time",
            )

    def cold(self) -> Iterator[Row]:
        full, cold, files = self.work / "everything.json", self._cold, self._files(self.corpus)
        trained = isolated(preparing.train_on_everything, files=files, tokenizer_file=full)
        mapped = self._mapped(self.some, self.tokenizer) * self.pairs / self.some_pairs
        peer = (
            f"training on everything ({trained['seconds']:.0f} s) plus `datasets.map` "
            f"(extrapolated from {self.some_pairs:,} pairs)"
        )
        title = f"Cold start, {self.pairs:,} pairs"
        yield faster(f"{title}, BPE", cold["seconds"], peer, trained["seconds"] + mapped)
        yield _parts_of(cold)
        size = f"{cold['disk_bytes'] / self.pairs:.0f} bytes"
        yield f"Disk for a pair of {cold['tokens'] / self.pairs:.0f} tokens", size, "", ""
        step, both = max(1, self.pairs // 50_000), [self.tokenizer, full]
        counts = isolated(preparing.count_tokens, files=files, tokenizer_files=both, step=step)
        ours, theirs = counts["tokens"]
        sampled = f"Tokens in every {step}th pair, BPE trained on a sample"
        yield (
            sampled,
            f"{ours:,}",
            f"trained on everything: {theirs:,}",
            f"{ours / theirs - 1:+.2%}",
        )
        unigram = self._prepare(self.corpus, kind="unigram")
        yield f"{title}, unigram", f"{unigram['seconds']:.2f} s", "", ""
        yield _parts_of(unigram)

    def ranks(self) -> Iterator[Row]:
        manifests, given = [], {"tokenization.pretrained": self.tokenizer}
        for nodes in (1, 2, 4):
            shutil.rmtree(self.work / "last", ignore_errors=True)
            arguments = self._arguments(self.corpus, "last", **given)
            done = isolated(preparing.on_ranks, arguments=arguments, nodes=nodes)
            manifests.append(done["manifest"])
            each = ", ".join(f"{seconds:.1f} s" for seconds in done["cpu_seconds"])
            same = "the same bytes" if manifests[-1] == manifests[0] else "OTHER BYTES"
            title = f"CPU time of each rank, {self.pairs:,} pairs, BPE, {nodes} node(s)"
            yield title, each, *(("one node", same) if nodes > 1 else ("", ""))

    def serving(self) -> Iterator[Row]:
        given = {"pretrained": self.tokenizer}
        weighted = [{"data": self.corpus, "weight": 2}, {"data": self.some, "weight": 1}]
        kinds = {
            "encoder-decoder": self.whole,
            "decoder-only": self.whole | {"batching": {"layout": "decoder_only"}},
            "two weighted corpora": self.whole | {"train": weighted, "tokenization": given},
        }
        for kind, arguments in kinds.items():
            rates = isolated(serving.throughput, arguments=arguments, tokenizer_file=self.tokenizer)
            peer = "`DataCollatorForSeq2Seq`"
            yield _rate(f"Serving, {kind}", rates["seqdm"], peer, rates["transformers"])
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
        if self.multi30k:
            wait = isolated(
                serving.data_wait, prefix=self.multi30k, cache_dir=self.work / "multi30k"
            )
            title = "Waiting for data in a Multi30k training step, no workers"
            yield title, f"{wait['ms_a_batch']:.2f} ms", "", f"{wait['share']:.2%} of the step"

    def planning(self) -> Iterator[Row]:
        times = isolated(planning.one_epoch, arguments=self.whole)
        for title, key in (("the first epoch", "first"), ("a later epoch", "later")):
            peer = "two stable argsorts and the cut"
            yield faster(f"Planning {title}", times[key], peer, times["argsorts"])
        given = self.whole | {"tokenization": {"pretrained": self.tokenizer}}
        first = isolated(planning.at_scale, arguments=given, times=10)
        further, title = first["further"], f"{first['pairs']:,} pairs on 8 ranks, a further rank"
        seconds = f"{further['first']:.1f} s", f"the first rank: {first['first']:.1f} s"
        yield f"{title}: to the first batch", *seconds, ""
        sizes = (f"{one['bytes_a_pair']:.1f} bytes a pair" for one in (further, first))
        yield f"{title}: peak private memory", next(sizes), f"the first rank: {next(sizes)}", ""

    def augmenting(self) -> Iterator[Row]:
        given = {"tokenization": {"pretrained": self.tokenizer}}
        some, whole = (
            self._arguments(one, "augmented", **given) for one in (self.some, self.corpus)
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
        yield "Augmented: a rank's private memory", *memory, ""
        if find_spec("opustrainer"):
            files = {"files": self._files(self.some), "tokenizer_file": self.tokenizer}
            theirs = isolated(augmenting.with_opustrainer, **files)["rate"]
            yield _rate("Augmented: one rank", one["rate"], "OpusTrainer and `tokenizers`", theirs)

    def paragraphs(self) -> Iterator[Row]:
        given = {"pretrained": self.tokenizer}
        wide = {"tokenization": given, "filters": {"max_length": 2048}}
        plain = self._arguments(self._joined(130_000, (15, 28)), "paragraphs", **wide)
        dropped = plain | {"augmentation": {"subword_dropout": 0.1}}
        isolated(long_texts.prepare, arguments=plain)
        runs = [
            isolated(long_texts.first_batch, arguments=one, batches=8000)
            for one in (dropped, plain)
        ]
        forms = {
            "to the first batch": "{seconds:.1f} s",
            "peak private memory": "{mb:,.0f} MB",
            "padding": "{padding:.1%}",
        }
        for title, form in forms.items():
            ours, theirs = (form.format(**run) for run in runs)
            yield (
                f"130,000 paragraphs, `subword_dropout`: {title}",
                ours,
                f"without it: {theirs}",
                "",
            )

        prompt = {"prompt": "{source_language}: {source}\n{target_language}: "}
        cut = {"filters": {"truncate": True}, "batching": {"layout": "decoder_only"}}
        for name, pretrained in {"BPE": self.tokenizer, "SmolLM2": SMOL}.items():
            options = cut | {"tokenization": {"pretrained": pretrained}}
            prefix = self._joined(1000, (15, 28))
            ours, theirs = (
                self._afresh(one, **options) for one in ({"data": prefix, **prompt}, prefix)
            )
            title = f"Preparing 1,000 paragraphs, truncated inside a prompt, {name}"
            yield _slower(title, ours["seconds"], "without the prompt", theirs["seconds"])

        options = {"tokenization": given, "filters": {"max_length": 1 << 16}}
        corpora = self._joined(100, (200, 200)), self._first(20_000)
        ours, theirs = (self._afresh(prefix, **options) for prefix in corpora)
        title = "Preparing 20,000 pairs as 100 documents"
        yield _slower(title, ours["seconds"], "as sentences", theirs["seconds"])
        yield (
            "In that, the peak private memory",
            f"{ours['mb']:,.0f} MB",
            f"{theirs['mb']:,.0f} MB",
            "",
        )

    def monolingual(self) -> Iterator[Row]:
        text = {"data": self._files(self.some)[1], "lang": self.langs[1]}
        given = {"pretrained": self.tokenizer, "add_tokens": [*MARKS["bart"], *MARKS["t5"]]}
        pairs = self._arguments(self.some, "monolingual", tokenization=given)
        plain = isolated(denoising.serve, arguments=pairs)["rate"]
        for kind in MARKS:
            ours = isolated(denoising.serve, arguments=pairs | {"train": text | {"denoise": kind}})
            yield _rate(f'Serving, `denoise="{kind}"`', ours["rate"], "plain pairs", plain)

    def documents(self) -> Iterator[Row]:
        ids = self.work / "documents.txt"
        ids.write_text("".join(f"{line // 20}\n" for line in range(self.some_pairs)))
        given = {"tokenization": {"pretrained": self.tokenizer}, "filters": {"max_length": 2048}}
        plain = self._afresh(self.some, **given)["seconds"]
        forms = {
            "context=2": {"context": 2, "prompt": "{context} || {source}"},
            "join=4": {"join": 4},
        }
        for name, fields in forms.items():
            ours = self._afresh({"data": self.some, "documents": str(ids), **fields}, **given)
            title = f"Preparing {self.some_pairs:,} lines in documents of 20, `{name}`"
            yield _slower(title, ours["seconds"], "as sentences", plain)

    def windows(self) -> Iterator[Row]:
        given = {"tokenization": {"pretrained": self.tokenizer}}
        changed = given | {"augmentation": {"transform": "benchmarks.long_texts.drop_a_word"}}
        one = self._arguments(self.some, "windows", **changed)
        isolated(long_texts.prepare, arguments=one)
        for workers in (2, 0):
            arguments = one | {"loading": {"num_workers": workers}}
            wait = isolated(long_texts.longest_wait, arguments=arguments, steps=700)
            title = f"`transform`, rank 0 of 8, {workers} workers: longest wait"
            yield title, f"{wait['seconds']:.2f} s", f"{wait['steps']} steps of 50 ms", ""

        pairs, size = texts.pairs_of(self._files(self.some)), self.some_pairs // 100
        parts = [
            texts.write_aligned(self.work / f"part{at}", self.langs, islice(pairs, size))
            for at in range(100)
        ]
        isolated(long_texts.prepare, arguments=one | {"train": parts})
        ours, theirs = (
            isolated(long_texts.first_batch, arguments=one | {"train": train})["seconds"]
            for train in (parts, self.some)
        )
        title = f"`transform`, {self.some_pairs:,} pairs as 100 corpora: to the first batch"
        yield _slower(title, ours, "as one", theirs)

        batching = {"heaviest_first": True, "tokens_per_update": 100_000}
        options = given | {"augmentation": {"typos": 0.01}, "batching": batching}
        found = isolated(
            long_texts.heaviest_update,
            arguments=self._arguments(self._first(280_000), "windows", **options),
        )
        title = "`heaviest_first`, 280,000 pairs with `typos`: the heaviest batches have come by"
        yield title, f"update {found['update']} of {found['updates']}", "", ""

    def directions(self) -> Iterator[Row]:
        held_out = islice(texts.pairs_of(self._files(self.corpus)), self.pairs - 6000, None)
        scored = {
            split: texts.write_aligned(self.work / split, self.langs, islice(held_out, 3000))
            for split in ("val", "test")
        }
        for title, options in {"given": {"pretrained": self.tokenizer}, "trained": {}}.items():
            arguments = self._arguments(self.some, f"leaks {title}", tokenization=options, **scored)
            cold, warm = (isolated(directions.search_for_leaks, arguments=arguments) for _ in "12")
            rest = cold["seconds"] - cold["search"]
            yield (
                f"Searching {cold['pairs']:,} pairs for leaks, with a {title} tokenizer",
                f"{cold['search']:.2f} s, and {warm['search']:.2f} s at a warm start",
                f"the rest of preparing: {rest:.2f} s",
                f"{cold['search'] / rest:+.0%}",
            )
        if not self.data:
            return
        files = sorted((self.data / "ntrex100").glob("news.*.gz"))
        langs = [path.name.split(".")[1] for path in files]
        text_mb = sum(len(gzip.decompress(path.read_bytes())) for path in files) / 1e6
        arguments = self._arguments(self.data / "ntrex100/news", "directions")
        arguments |= {"source_lang": langs, "target_lang": langs}
        arguments["corpus_defaults"] = {"tag": "<2{target_lang}>"}
        mixed = arguments | {"batching": {"temperature": 5}}
        runs = {"from raw text": arguments, "warm": arguments, "warm, with a temperature": mixed}
        for name, given in runs.items():
            run = isolated(directions.serve, arguments=given)
            yield (
                f"{len(langs) * (len(langs) - 1):,} directions, {run['pairs']:,} pairs, {name}",
                f"{run['first']:.1f} s to the first batch, then {run['ms']:.2f} ms a batch",
                "",
                f"{run['mb']:,.0f} MB private at the peak",
            )
        sizes = f"{run['cache_mb']:.0f} MB", f"the text: {text_mb:.0f} MB"
        yield "Their cache", *sizes, f"{run['cache_mb'] / text_mb:.2f}x the size"

    def _joined(self, count: int, lines: tuple[int, int]) -> Path:
        pairs = texts.joined(texts.pairs_of(self._files(self.corpus)), count, lines)
        return texts.write_aligned(self.work / f"joined{count}", self.langs, pairs)

    def _afresh(self, train: Any, **options: Any) -> dict[str, Any]:
        shutil.rmtree(self.work / "last", ignore_errors=True)
        return isolated(long_texts.prepare, arguments=self._arguments(train, "last", **options))

    def _arguments(self, train: Path, cache: str, **more: object) -> dict[str, Any]:
        langs = dict(zip(("source_lang", "target_lang"), self.langs, strict=True))
        return {**langs, "train": train, "cache_dir": self.work / cache, **more}

    def _files(self, prefix: Path) -> list[str]:
        return [f"{prefix}.{lang}" for lang in self.langs]

    def _first(self, count: int) -> Path:
        prefix = self.work / f"first{count}"
        if not Path(self._files(prefix)[0]).exists():
            texts.write_aligned(prefix, self.langs, texts.pairs_of(self._files(self.corpus), count))
        return prefix

    def _tokenizer_in(self, cache: str) -> Path:
        [file] = (self.work / cache).glob("tokenizers/*/tokenizer.json")
        return file

    def _prepare(self, train: Path, pretrained: Path | None = None, **options: str) -> Any:
        """Into an empty cache."""
        shutil.rmtree(self.work / "last", ignore_errors=True)
        arguments = self._arguments(
            train, "last", tokenization={"pretrained": pretrained, **options}
        )
        return isolated(preparing.seqdm_prepare, arguments=arguments)

    def _trained(self, prefix: Path, **options: str) -> Path:
        self._prepare(prefix, None, **options)
        return self._tokenizer_in("last").rename(f"{prefix}.json")

    def _map(self, prefix: Path, tokenizer: Path) -> float:
        given = {"files": self._files(prefix), "tokenizer_file": tokenizer}
        seconds = isolated(preparing.datasets_map, **given, folder=self.work / "mapped")["seconds"]
        shutil.rmtree(self.work / "mapped")
        return seconds

    def _beside_map(self, title: str, prefix: Path, tokenizer: Path) -> Row:
        ours = self._prepare(prefix, tokenizer)["seconds"]
        return faster(title, ours, "`datasets.map`", self._mapped(prefix, tokenizer))


def faster(title: str, ours: float, peer: str, theirs: float) -> Row:
    return title, f"{ours:,.2f} s", f"{peer}: {theirs:,.2f} s", f"{theirs / ours:.1f}x"


def _slower(title: str, ours: float, peer: str, theirs: float) -> Row:
    return title, f"{ours:.2f} s", f"{peer}: {theirs:.2f} s", f"{ours / theirs:.2f}x the time"


def _rate(title: str, ours: float, peer: str, theirs: float) -> Row:
    rates = f"{ours / 1e6:.1f}M tokens/s", f"{peer}: {theirs / 1e6:.2f}M"
    return title, *rates, f"{ours / theirs:.1f}x"


def _parts_of(cold: dict[str, float]) -> Row:
    parts = f"{cold['tokenizer_seconds']:.1f} s; {_memory(cold)}"
    return "In that, the tokenizer's time, and the peak memory", parts, "", ""


def _memory(run: dict[str, float]) -> str:
    return f"{run['peak_mb']:,.0f} MB ({run['private_mb']:,.0f} private)"
