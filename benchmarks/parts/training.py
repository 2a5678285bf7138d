"""From prepared data to batches, and to a trained model."""

from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks import augmenting, chat_finetuning, denoising, finetuning, planning, serving, texts
from benchmarks.bench import SMOL, T5, Bench
from benchmarks.measuring import isolated
from benchmarks.rows import Row, faster, token_rates
from seqdm.options.spec import MARKS


def batches(bench: Bench) -> Iterator[Row]:
    given = {"pretrained": bench.tokenizer}
    weighted = [{"data": bench.corpus, "weight": 2}, {"data": bench.some, "weight": 1}]
    kinds = {
        "encoder-decoder": bench.whole,
        "decoder-only": bench.whole | {"batching": {"layout": "decoder_only"}},
        "two weighted corpora": bench.whole | {"train": weighted, "tokenization": given},
    }
    for kind, arguments in kinds.items():
        rates = isolated(serving.throughput, arguments=arguments, tokenizer_file=bench.tokenizer)
        peer = "`DataCollatorForSeq2Seq`"
        yield token_rates(f"Serving, {kind}", rates["seqdm"], peer, rates["transformers"])
    for title in ("Warm start", "Resume at update 1,000"):
        checkpoint = bench.work / "run.ckpt"
        started = isolated(serving.first_batch, arguments=bench.whole, checkpoint=checkpoint)
        yield f"{title} to the first batch", f"{started['seconds']:.2f} s", "", ""
    for method in ("fork", "spawn"):
        memory = isolated(serving.worker_memory, arguments=bench.whole, start_method=method)
        yield (
            f"Private memory of a worker ({method})",
            f"{memory['busy_mb']:.0f} MB",
            f"an idle worker: {memory['idle_mb']:.0f} MB",
            f"{memory['busy_mb'] - memory['idle_mb']:+.0f} MB",
        )
    if bench.multi30k:
        wait = isolated(serving.data_wait, prefix=bench.multi30k, cache_dir=bench.work / "multi30k")
        title = "Waiting for data in a Multi30k training step, no workers"
        yield title, f"{wait['ms_a_batch']:.2f} ms", "", f"{wait['share']:.2%} of the step"


def plans(bench: Bench) -> Iterator[Row]:
    times = isolated(planning.one_epoch, arguments=bench.whole)
    for title, key in (("the first epoch", "first"), ("a later epoch", "later")):
        peer = "two stable argsorts and the cut"
        yield faster(f"Planning {title}", times[key], peer, times["argsorts"])
    given = bench.whole | {"tokenization": {"pretrained": bench.tokenizer}}
    first = isolated(planning.at_scale, arguments=given, times=10)
    further, title = first["further"], f"{first['pairs']:,} pairs on 8 ranks, a further rank"
    seconds = f"{further['first']:.1f} s", f"the first rank: {first['first']:.1f} s"
    yield f"{title}: to the first batch", *seconds, ""
    sizes = (f"{one['bytes_a_pair']:.1f} bytes a pair" for one in (further, first))
    yield f"{title}: peak private memory", next(sizes), f"the first rank: {next(sizes)}", ""


def augmented(bench: Bench) -> Iterator[Row]:
    given = {"tokenization": {"pretrained": bench.tokenizer}}
    some, whole = (bench.arguments(one, "augmented", **given) for one in (bench.some, bench.corpus))
    for arguments in (some, whole):
        isolated(augmenting.prepare, arguments=arguments)
    one = isolated(augmenting.serve, arguments=whole, world_size=1, update=0)
    eighth = isolated(augmenting.serve, arguments=whole, world_size=8, update=1000)
    small = isolated(augmenting.serve, arguments=some, world_size=8, update=0)
    starts = f"{one['first']:.1f} s", f"on resume: {eighth['first']:.1f} s"
    yield "Augmented: to the first batch", *starts, ""
    yield "Augmented: rank 0 of 8", f"{eighth['rate'] / 1e6:.2f}M tokens/s", "", ""
    memory = f"{eighth['mb']:,.0f} MB", f"{small['mb']:,.0f} MB for {bench.some_pairs:,} pairs"
    yield "Augmented: a rank's private memory", *memory, ""
    if find_spec("opustrainer"):
        files = {"files": bench.files(bench.some), "tokenizer_file": bench.tokenizer}
        theirs = isolated(augmenting.with_opustrainer, **files)["rate"]
        yield token_rates(
            "Augmented: one rank", one["rate"], "OpusTrainer and `tokenizers`", theirs
        )


def monolingual(bench: Bench) -> Iterator[Row]:
    text = {"data": bench.files(bench.some)[1], "lang": bench.langs[1]}
    given = {"pretrained": bench.tokenizer, "add_tokens": [*MARKS["bart"], *MARKS["t5"]]}
    pairs = bench.arguments(bench.some, "monolingual", tokenization=given)
    plain = isolated(denoising.serve, arguments=pairs)["rate"]
    for kind in MARKS:
        ours = isolated(denoising.serve, arguments=pairs | {"train": text | {"denoise": kind}})
        yield token_rates(f'Serving, `denoise="{kind}"`', ours["rate"], "plain pairs", plain)


def fine_tuning(bench: Bench) -> Iterator[Row]:
    kinds = {"400 sentences": bench.first(400), "80 paragraphs": bench.joined(80, (2, 8))}
    samplers = {"random": "its default sampler", "group_by_length": "length grouping"}
    common = {"name": T5, "folder": bench.work / "runs"}
    for kind, prefix in kinds.items():
        arguments, files = bench.arguments(prefix, "fine-tuning"), bench.files(prefix)
        ours = isolated(finetuning.with_seqdm, arguments=arguments, **common)
        for sampler, words in samplers.items():
            theirs = _at_equal_memory(ours["mb"], files=files, sampler=sampler, **common)
            mine, its = (
                f"{theirs['tokens'] / run['seconds']:,.0f} tokens/s in {run['mb']:,.0f} MB"
                for run in (ours, theirs)
            )
            peer = f"`Seq2SeqTrainer`, {theirs['batch_size']} rows, {words}: {its}"
            yield f"t5-small, {kind}", mine, peer, f"{theirs['seconds'] / ours['seconds']:.2f}x"


def chat_model(bench: Bench) -> Iterator[Row]:
    if not bench.data:
        return
    files = [bench.data / f"multi30k/train.{lang}.gz" for lang in ("de", "en")]
    sentences, paragraphs = (
        texts.pairs_of(files, 160),
        texts.joined(texts.pairs_of(files), 16, (8, 14)),
    )
    sentences, paragraphs = (
        bench.files(texts.write_aligned(bench.work / name, bench.langs, pairs))
        for name, pairs in (("sentences", sentences), ("paragraphs", paragraphs))
    )
    cases = {
        "sentences": (sentences, False),
        "LoRA": (sentences, True),
        "paragraphs": (paragraphs, False),
    }
    for title, (files, lora) in cases.items():
        common = {"name": SMOL, "files": files, "lora": lora, "folder": bench.work / "runs"}
        ours = isolated(chat_finetuning.with_seqdm, plain=False, **common)
        peers = {"the plain pass": isolated(chat_finetuning.with_seqdm, plain=True, **common)}
        if find_spec("trl"):
            usual = {"bf16": False}  # its default, bfloat16, is very slow on most CPUs
            tuned = usual | {
                "gradient_checkpointing": False,
                "train_sampling_strategy": "group_by_length",
                "per_device_train_batch_size": ours["rows"],
            }
            peers["TRL in float32"] = isolated(chat_finetuning.with_trl, options=usual, **common)
            peers["TRL, tuned"] = isolated(chat_finetuning.with_trl, options=tuned, **common)
        for peer, theirs in peers.items():
            mine, its = (
                f"{ours['labels'] / run['seconds']:,.1f} labels/s in {run['mb']:,.0f} MB "
                f"({run['step_mb']:,.0f} for the step)"
                for run in (ours, theirs)
            )
            yield (
                f"SmolLM2, {title}",
                mine,
                f"{peer}: {its}",
                f"{theirs['seconds'] / ours['seconds']:.2f}x",
            )


def _at_equal_memory(mb: float, **arguments: object) -> dict[str, float]:
    """The peer's first run, as its batches grow, whose peak is at least 97% of this memory."""
    for growth in (1.4, 1.8, 2.4, 3.2):
        run = isolated(finetuning.with_transformers, growth=growth, **arguments)
        if run["mb"] >= 0.97 * mb:
            break
    return run
