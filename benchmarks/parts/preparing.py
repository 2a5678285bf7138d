"""Preparing from other formats, from raw text, and on several ranks."""

from collections.abc import Iterator

from benchmarks import peers, preparing, texts
from benchmarks.bench import Bench
from benchmarks.measuring import isolated
from benchmarks.rows import Row, faster, peak_memory, slower


def costs(bench: Bench) -> Iterator[Row]:
    some, whole = (bench.prepare(one, bench.tokenizer) for one in (bench.some, bench.corpus))
    checks = some["check_seconds"]
    title = f"The checks for findings, {bench.some_pairs:,} pairs, BPE"
    yield title, f"{checks:.2f} s", "the rest", f"{checks / (some['seconds'] - checks):+.0%}"
    yield (
        f"Peak memory, {bench.pairs:,} pairs, BPE",
        peak_memory(whole),
        f"{peak_memory(some)} for {bench.some_pairs:,} pairs",
        f"{whole['private_mb'] / some['private_mb']:.2f}x the private",
    )


def tables(bench: Bench) -> Iterator[Row]:
    plain = bench.prepare(bench.some, bench.tokenizer)["seconds"]
    for kind in ("TSV", "CSV", "JSONL", "Parquet"):
        path = bench.work / f"table.{kind.lower()}"
        texts.write_table(path, bench.langs, texts.pairs_of(bench.files(bench.some)))
        ours = bench.prepare(path, bench.tokenizer)["seconds"]
        path.unlink()
        yield slower(f"{bench.some_pairs:,} pairs as {kind}, BPE", ours, "two plain files", plain)


def cold(bench: Bench) -> Iterator[Row]:
    full, cold, files = bench.work / "everything.json", bench.cold, bench.files(bench.corpus)
    trained = isolated(peers.train_on_everything, files=files, tokenizer_file=full)
    mapped = bench.half_mapped * bench.pairs / (bench.some_pairs // 2)
    peer = (
        f"training on everything ({trained['seconds']:.0f} s) plus `datasets.map` "
        f"(extrapolated from {bench.some_pairs // 2:,} pairs)"
    )
    title = f"Cold start, {bench.pairs:,} pairs"
    yield faster(f"{title}, BPE", cold["seconds"], peer, trained["seconds"] + mapped)
    yield _parts_of(cold)
    size = f"{cold['disk_bytes'] / bench.pairs:.0f} bytes"
    yield f"Disk for a pair of {cold['tokens'] / bench.pairs:.0f} tokens", size, "", ""
    step, both = max(1, bench.pairs // 50_000), [bench.tokenizer, full]
    counts = isolated(preparing.count_tokens, files=files, tokenizer_files=both, step=step)
    ours, theirs = counts["tokens"]
    sampled = f"Tokens in every {step}th pair, BPE trained on a sample"
    yield (
        sampled,
        f"{ours:,}",
        f"trained on everything: {theirs:,}",
        f"{ours / theirs - 1:+.2%}",
    )
    unigram = bench.prepare(bench.corpus, tokenization={"kind": "unigram"})
    yield f"{title}, unigram", f"{unigram['seconds']:.2f} s", "", ""
    yield _parts_of(unigram)
    if bench.data:
        pairs = texts.spliced_japanese(bench.data, 300_000)
        cold = bench.prepare(texts.write_aligned(bench.work / "japanese", bench.langs, pairs))
        title = f"Cold start, {cold['pairs']:,} pairs of spliced Japanese, BPE"
        yield title, f"{cold['seconds']:.1f} s, at the peak {peak_memory(cold)}", "", ""


def ranks(bench: Bench) -> Iterator[Row]:
    manifests, given = [], {"tokenization.pretrained": bench.tokenizer}
    for nodes in (1, 2, 4):
        arguments = bench.with_empty_cache(bench.corpus, **given)
        done = isolated(preparing.on_ranks, arguments=arguments, nodes=nodes)
        manifests.append(done["manifest"])
        each = ", ".join(f"{seconds:.1f} s" for seconds in done["cpu_seconds"])
        same = "the same bytes" if manifests[-1] == manifests[0] else "OTHER BYTES"
        title = f"CPU time of each rank, {bench.pairs:,} pairs, BPE, {nodes} node(s)"
        yield title, each, *(("one node", same) if nodes > 1 else ("", ""))


def _parts_of(cold: dict[str, float]) -> Row:
    parts = f"{cold['tokenizer_seconds']:.1f} s; {peak_memory(cold)}"
    return "In that, the tokenizer's time, and the peak memory", parts, "", ""
