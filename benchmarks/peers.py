"""The other ways from text to ids. Each loads its tokenizer and reads its files within its time."""

import subprocess
import sys
import time
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.measuring import timed
from benchmarks.texts import lines_of

VOCAB_SIZE = 37000
Columns = dict[str, list[Any]]


def map_pairs(files: list[Any], tokenizer_file: str, folder: str) -> dict[str, Any]:
    """The usual recipe: a batched map, in which the tokenizer uses every core."""
    from sentencepiece import SentencePieceProcessor
    from tokenizers import Tokenizer

    start = _start_after_importing("datasets")
    if tokenizer_file.endswith(".model"):
        ids_of = SentencePieceProcessor(tokenizer_file).encode
    else:
        tokenizer = Tokenizer.from_file(tokenizer_file)

        def ids_of(texts: list[str]) -> list[list[int]]:
            return [item.ids for item in tokenizer.encode_batch_fast(texts)]

    def encode(rows: Columns) -> Columns:
        return {f"{side}_ids": ids_of(texts) for side, texts in rows.items()}

    _map(_pairs(files, folder), encode)
    return {"seconds": time.perf_counter() - start}


def map_prompts(files: list[str], tokenizer_file: str, prompt: str, folder: str) -> dict[str, Any]:
    """Each target after its prompt, encoded as one text. It does not find where the loss begins."""
    from tokenizers import Tokenizer

    start = _start_after_importing("datasets")
    tokenizer = Tokenizer.from_file(tokenizer_file)

    def encode(rows: Columns) -> Columns:
        pairs = zip(rows["source"], rows["target"], strict=True)
        texts = [prompt.format(source=source) + target for source, target in pairs]
        return {"ids": [item.ids for item in tokenizer.encode_batch_fast(texts)]}

    _map(_pairs(files, folder), encode)
    return {"seconds": time.perf_counter() - start}


def map_chat(files: list[str], exported: str, prompt: str, folder: str) -> dict[str, Any]:
    """`apply_chat_template` over pairs or, for one file, over conversations. It makes no mask."""
    import datasets
    from transformers import PreTrainedTokenizerFast

    start = time.perf_counter()
    tokenizer = PreTrainedTokenizerFast.from_pretrained(exported)

    def turns_of(source: str, target: str) -> list[dict[str, str]]:
        question = {"role": "user", "content": prompt.format(source=source)}
        return [question, {"role": "assistant", "content": target}]

    def encode(rows: Columns) -> Columns:
        talks = rows.get("messages") or list(map(turns_of, rows["source"], rows["target"]))
        return {"ids": tokenizer.apply_chat_template(talks, return_dict=False)}

    if len(files) == 1:
        _map(datasets.Dataset.from_json(files, cache_dir=folder), encode)
    else:
        _map(_pairs(files, folder), encode)
    return {"seconds": time.perf_counter() - start}


def bare_encoder(library: str, files: list[str], tokenizer_file: str) -> dict[str, Any]:
    """Each library's quickest way from files to ids, which are neither checked nor kept.

    The seconds are None if it refuses the tokenizer.
    """
    start = _start_after_importing(library)
    module = sys.modules[library]
    try:
        if library == "gigatoken":
            tokenizer = module.Tokenizer.from_json(Path(tokenizer_file).read_text("utf-8"))
        else:
            load = module.Tokenizer.from_json if library == "tokie" else module.Tokenizer.from_file
            tokenizer = load(tokenizer_file)
    except Exception:  # none of them has a narrower type
        return {"seconds": None}
    for path in files:
        if library == "gigatoken":
            tokenizer.encode_batch(module.BytesSource(Path(path).read_bytes(), separator=b"\n"))
        elif library == "tokie":
            tokenizer.encode_files([path], b"\n")
        else:
            lines = lines_of(path)
            while some := list(islice(lines, 10_000)):
                tokenizer.encode_batch_fast(some)
    return {"seconds": time.perf_counter() - start}


def train_on_everything(files: list[str], tokenizer_file: str) -> dict[str, Any]:
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE,
        special_tokens=["<bos>", "<eos>", "<pad>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    texts = (line for path in files for line in lines_of(path))
    seconds = timed(lambda: tokenizer.train_from_iterator(texts, trainer))
    tokenizer.save(tokenizer_file)
    return {"seconds": seconds}


def sockeye_prepare(files: list[str], folder: str) -> dict[str, Any]:
    """Less the start-up time, since seqdm's imports are not counted either."""
    command = [sys.executable, "-m", "sockeye.prepare_data"]
    options = [
        "-s",
        files[0],
        "-t",
        files[1],
        "-o",
        folder,
        "--max-seq-len=254",
        "--max-processes=2",
    ]
    start_up = timed(lambda: subprocess.run([*command, "--help"], check=True, capture_output=True))
    whole = timed(lambda: subprocess.run([*command, *options], check=True, stdout=sys.stderr))
    return {"seconds": whole - start_up}


def _start_after_importing(library: str) -> float:
    import_module(library)
    return time.perf_counter()


def _pairs(files: list[Any], folder: str) -> Any:
    import datasets

    sides = [
        datasets.Dataset.from_text(paths, cache_dir=folder).rename_column("text", side)
        for side, paths in zip(("source", "target"), files, strict=True)
    ]
    return datasets.concatenate_datasets(sides, axis=1)


def _map(dataset: Any, encode: Any) -> None:
    dataset.map(encode, batched=True, remove_columns=dataset.column_names)
