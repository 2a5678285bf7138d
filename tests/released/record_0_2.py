"""Record what seqdm 0.2 stored, and the batches that follow. It uses the public API alone.

`stored/0.2.0` was written by commit ccdc13c, and must never be written again. For a later release,
write a script like this one and run it on that release:

    python -m tests.released.record_0_2 tests/released/stored/0.2.0
"""

import contextlib
import hashlib
import json
import sys
from itertools import islice
from pathlib import Path

import sentencepiece

from seqdm import TranslationDataModule
from tests.released.record_0_1 import BATCHING, Witness, keep_cache, make_trainer, write_text
from tests.released.record_0_1 import digest as digest_of_ids

CHAT = (
    "{% for m in messages %}{{ '<' + m.role + '>\n' }}{{ m.content | trim }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
TRAINED = {"vocab_size": 300}
CHATTING = TRAINED | {"chat_template": CHAT, "special_tokens": ["<user>", "<assistant>"]}
WIDE = {"max_tokens": 200, "tokens_per_update": 200}
DECODER = WIDE | {"layout": "decoder_only"}
NOISE = {"upper_case": 0.2, "title_case": 0.2, "typos": 0.3, "drop_end_punctuation": 0.5}
DROPOUT = {"subword_dropout": 0.3}


def repeat_a_word(source, target, rng):
    return f"{source} {rng.choice(source.split())}", target


def mask_a_word(source, target, rng):
    return source.replace(rng.choice(source.split()), "<mask>"), target


def splits(data="{}", **options):
    """The same options for train, val and predict."""
    files = {"train": "train", "val": "val", "predict": "val"}
    return {split: {"data": data.format(name), **options} for split, name in files.items()}


def table(**options):
    return splits("{}.jsonl", **options)


# The release served these with the right ids.
RIGHT = {
    "plain": {},
    "dropout": {"augmentation": DROPOUT, "batching": WIDE},
    "capitals": {"augmentation": NOISE | {"title_case": 0.0}, "batching": WIDE},
    "transform": {
        "train": ["train", {"data": "val", "augment": False}],
        "val": "pairs.tsv",
        "augmentation": {"transform": repeat_a_word},
        "batching": WIDE | {"heaviest_first": True},
    },
    "schedule": {"train": ["train", {"data": "pairs.tsv", "weight": {0: 1, 2: 3}, "tag": "<bt>"}]},
    "prefix": {
        "tokenization": TRAINED | {"source_prefix": "to {target_lang}: ", "source_suffix": " ="},
        "augmentation": DROPOUT,
        "filters": {"max_length": 30, "truncate": True},
        "batching": WIDE,
    },
    "prompt": splits(prompt="[{target_language}] {source} !") | {"batching": WIDE},
    "leading_prompt": splits(prompt="{target_lang}: {source}")
    | {"filters": {"truncate": True}, "batching": WIDE},
    "prompt_columns": table(prompt="{topic}: {source}\n") | {"batching": DECODER},
    "chat": {"tokenization": CHATTING, "batching": DECODER},
    "chat_dropout": splits(prompt="{target_lang}: {source}")
    | {"tokenization": CHATTING, "augmentation": DROPOUT, "batching": DECODER},
    "extra_column": {"train": {"data": "train.jsonl", "extra_columns": ["score"]}},
    "extra_columns": {"train": {"data": "train.jsonl", "extra_columns": ["year", "score"]}},
    "sentencepiece": {
        "tokenization": {"pretrained": "pieces.model", "decoder_start_id": 1},
        "augmentation": DROPOUT,
        "batching": WIDE,
    },
    "plan_tokens": {"batching": {"max_tokens": 70, "plan_tokens": 128, "tokens_per_update": 200}},
}
# It served these with wrong ids, or kept the wrong pairs.
WRONG = {
    "space": splits(prompt="{source}\n{target_lang}: ") | {"batching": DECODER},
    "cut_context": table(prompt="{before} | {source}")
    | {"filters": {"max_length": 30, "truncate": True}, "batching": WIDE},
    "ratio": {
        "tokenization": CHATTING | {"chat_template": False, "source_prefix": "<user>\n"},
        "filters": {"max_ratio": 2},
    },
    "duplicates": {
        "train": [
            {"data": "train", "prompt": "A: {source} ="},
            {"data": "more.tsv", "prompt": "B: {source} ="},
        ],
        "filters": {"deduplicate": True},
        "batching": WIDE,
    },
    "mask": {
        "tokenization": TRAINED | {"special_tokens": ["<mask>"]},
        "augmentation": {"transform": mask_a_word},
        "batching": WIDE,
    },
    # Some sources are in title case already, so only their targets changed.
    "noise": {"augmentation": NOISE, "batching": WIDE},
    "tag_field": splits(tag="<2{target_lang}>"),
    # Its rows came from a cache that was prepared with another eos.
    "stale_eos": {
        "tokenization": {"pretrained": "bare.json", "chat_template": CHAT}
        | {"special_roles": {"eos": "<user>"}},
        "batching": DECODER,
    },
}
# An epoch of two windows. Only a loader's state is recorded, since the epoch is long.
WINDOWS = {
    "train": ["train", "pairs.tsv"],
    "augmentation": DROPOUT,
    "batching": {"max_tokens": 2000, "epoch_size": 140_000},
}
MODES = RIGHT | WRONG | {"windows": WINDOWS}


def make_module(mode, **changes):
    usual = {"source_lang": "de", "target_lang": "en", "cache_dir": "cache"}
    usual |= splits() | {"tokenization": TRAINED, "batching": BATCHING}
    return TranslationDataModule(**usual | MODES[mode] | changes)


def digest(batches):
    batches = list(batches)
    extras = [{name: one.tolist() for name, one in batch.extras.items()} for batch in batches]
    return digest_of_ids(batches) + hashlib.sha256(json.dumps(extras).encode()).hexdigest()[:8]


def write_more_text():
    write_text()
    for split in ("train", "val"):
        de, en = (Path(f"{split}.{lang}").read_text("utf-8").splitlines() for lang in ("de", "en"))
        # Every third target starts with a digit, which no token joins to the space before it.
        en = [f"{at} {line}" if line and at % 3 == 0 else line for at, line in enumerate(en)]
        de, en = ([line and f"{line}." for line in side] for side in (de, en))
        for lang, lines in (("de", de), ("en", en)):
            Path(f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines), "utf-8")
        rows = [
            {"de": source, "en": target, "topic": ["law", "art"][at % 2], "before": de[at - 1]}
            | {"score": at / 8, "year": 1900 + at}
            for at, (source, target) in enumerate(zip(de, en, strict=True))
        ]
        Path(f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")
        if split == "train":
            more = [("de", "en"), *zip(de[:6], en[:6], strict=True), *zip(en, de, strict=True)]
            Path("more.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in more), "utf-8")
            with Path("pieces.model").open("wb") as file:
                sentencepiece.SentencePieceTrainer.train(
                    sentence_iterator=iter(de + en),
                    model_writer=file,
                    vocab_size=60,
                    normalization_rule_name="identity",
                    minloglevel=2,
                )
    for path in [*Path().glob("*.hi"), *Path().glob("*.size"), Path("words.txt")]:
        path.unlink()


def record_run(mode):
    whole = Witness()
    make_trainer(mode).fit(whole, make_module(mode))
    step = len(whole.updates) // 3 + 1  # after the second epoch's first update
    trainer = make_trainer(mode, max_steps=step)
    trainer.fit(Witness(), make_module(mode))
    trainer.save_checkpoint(f"../{mode}.ckpt")
    return {"step": step, **whole.digests()}


def record_loader(mode):
    """The states of a loader and its module in epoch 1, and the updates that follow."""
    module = make_module(mode)
    loader = module.loader()
    loader.set_epoch(1)
    updates = loader.updates()
    done = len(loader) // loader.accumulation // 2 - 1 if mode == "windows" else 1
    for _ in range(done):
        next(updates)
    states = {"module": module.state_dict(), "loader": loader.state_dict()}
    Path(f"../{mode}.json").write_text(json.dumps(states))
    return {
        "loader": [digest(update) for update in islice(updates, 4)],
        "predict": digest(module.loader("predict")),
    }


def record(folder):
    (folder / "text").mkdir(parents=True)
    expected = {}
    with contextlib.chdir(folder / "text"):
        write_more_text()
        for mode in MODES:
            if mode == "stale_eos":
                Path("bare.json").write_bytes(Path("../exported/chat/tokenizer.json").read_bytes())
                earlier = {"pretrained": "bare.json", "chat_template": CHAT}
                make_module(mode, tokenization=earlier).prepare_data()
            expected[mode] = record_loader(mode) | ({} if mode == "windows" else record_run(mode))
            if mode in ("plain", "prefix", "chat", "sentencepiece"):
                make_module(mode).save_tokenizer(f"../exported/{mode}")
        keep_cache()
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
