"""Preparing with a given tokenizer, beside `datasets.map` and the bare encoders."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from huggingface_hub import hf_hub_download

from benchmarks import peers, texts
from benchmarks.bench import GPT2, SMOL, T5, XLMR, Bench
from benchmarks.measuring import isolated
from benchmarks.rows import Row, faster
from seqdm import TranslationDataModule

MAP = "`datasets.map`"
PUBLISHED = {"SmolLM2": SMOL, "GPT-2": GPT2, "T5": T5, "XLM-R": XLMR}
QUESTION, PROMPT = "Translate into English: {source}", "German: {source}\nEnglish: "


def encoding(bench: Bench) -> Iterator[Row]:
    half = bench.first(bench.some_pairs // 2)
    title, ours = (
        f"{bench.some_pairs // 2:,} pairs, BPE",
        bench.median_seconds(half, bench.tokenizer),
    )
    yield faster(title, ours, MAP, bench.half_mapped)
    if find_spec("sockeye"):
        theirs = bench.peer(peers.sockeye_prepare, files=bench.files(half))
        yield faster(title, ours, "Sockeye, words only", theirs)

    fifth = bench.first(count := bench.some_pairs // 5)
    given = {name: _file_of(name) for name in PUBLISHED} | {
        "T5's SentencePiece model": hf_hub_download(T5, "spiece.model"),
        "37,000 words": bench.trained(bench.some, "words", kind="word"),
    }
    for name, file in given.items():
        theirs = bench.mapped(bench.files(fifth), file)
        yield faster(f"{count:,} pairs, {name}", bench.median_seconds(fifth, file), MAP, theirs)


def chat(bench: Bench) -> Iterator[Row]:
    """GPT-2 has no chat template, so it is given SmolLM2's."""
    from transformers import AutoTokenizer

    fifth = bench.first(count := bench.some_pairs // 5)
    files, layout = bench.files(fifth), {"batching": {"layout": "decoder_only"}}
    template = {"chat_template": AutoTokenizer.from_pretrained(SMOL).chat_template}
    options = {
        "SmolLM2": template,
        "GPT-2": template | {"add_tokens": ["<|im_start|>", "<|im_end|>"]},
    }
    for name, chatting in options.items():
        file, exported = _file_of(name), bench.work / name
        ours = bench.median_seconds({"data": fifth, "prompt": PROMPT}, file, **layout)
        theirs = bench.peer(peers.map_prompts, files=files, tokenizer_file=file, prompt=PROMPT)
        yield faster(f"{count:,} pairs under a prompt, {name}", ours, MAP, theirs)

        given = {"tokenization": chatting | {"pretrained": PUBLISHED[name]}, **layout}
        TranslationDataModule(**bench.arguments(None, "export", **given)).save_tokenizer(exported)
        ours = bench.median_seconds({"data": fifth, "prompt": QUESTION}, exported, **layout)
        theirs = bench.peer(peers.map_chat, files=files, exported=exported, prompt=QUESTION)
        yield faster(f"{count:,} pairs under a chat template, {name}", ours, MAP, theirs)

    pairs, exported = texts.pairs_of(bench.files(bench.some)), bench.work / "SmolLM2"
    talks = texts.write_conversations(bench.work / "talks.jsonl", pairs, count)
    ours = bench.median_seconds({"data": talks, "messages": "messages"}, exported, **layout)
    theirs = bench.peer(peers.map_chat, files=[talks], exported=exported, prompt="")
    yield faster(f"{count:,} conversations, SmolLM2", ours, MAP, theirs)


def news(bench: Bench) -> Iterator[Row]:
    if not bench.data:
        return
    corpora = texts.news_in_pairs(bench.data, bench.work)
    sides = ("source_lang", "target_lang")
    files = [[f"{one['data']}.{one[side]}" for one in corpora] for side in sides]
    given = {
        "BPE": bench.trained(corpora, "news"),
        "T5": _file_of("T5"),
        "XLM-R": _file_of("XLM-R"),
    }
    for name, file in given.items():
        title = f"ntrex100 as {len(corpora)} corpora, {name}"
        yield faster(title, bench.median_seconds(corpora, file), MAP, bench.mapped(files, file))


def bare(bench: Bench) -> Iterator[Row]:
    """`tokenizers` takes minutes, so it runs only if both the others refuse a tokenizer."""
    for name, file in (
        {"BPE": bench.tokenizer} | {one: _file_of(one) for one in PUBLISHED}
    ).items():
        libraries = filter(find_spec, ["gigatoken", "tokie"])
        times = _bare_seconds(bench, file, libraries) or _bare_seconds(bench, file, ["tokenizers"])
        ours = bench.median_seconds(bench.some, file)
        theirs = "; ".join(f"{library}: {seconds:.2f} s" for library, seconds in times.items())
        result = f"{ours / min(times.values()):.1f}x the time"
        yield f"{bench.some_pairs:,} pairs, {name}", f"{ours:.2f} s", theirs, result


def _bare_seconds(bench: Bench, file: Path | str, libraries: Iterable[str]) -> dict[str, float]:
    """The median of three runs, for each library that takes the tokenizer."""
    given, times = {"files": bench.files(bench.some), "tokenizer_file": file}, {}
    for library in libraries:
        runs = [isolated(peers.bare_encoder, library=library, **given)["seconds"] for _ in range(3)]
        if None not in runs:
            times[library] = median(runs)
    return times


def _file_of(name: str) -> str:
    return hf_hub_download(PUBLISHED[name], "tokenizer.json")
