"""Record what seqdm 0.1 stored, and the batches that follow. It uses the public API alone.

`stored/0.1.0` was written by commit 18203ee, and must never be written again.
"""

import contextlib
import hashlib
import json
import random
import shutil
import sys
from pathlib import Path

import torch
from lightning.pytorch import LightningModule, Trainer

from seqdm import TranslationDataModule

BATCHING = {"max_tokens": 96, "tokens_per_update": 140}
REVERSE = {"data": "train", "source_lang": "en", "target_lang": "de", "tag": "<2de>"}
MODES = {
    "plain": {},
    "weights_and_tags": {"train": [{"data": "train", "tag": "<2en>"}, REVERSE | {"weight": 0.4}]},
    "decoder_only": {"batching": BATCHING | {"layout": "decoder_only"}},
    "buckets": {"batching": BATCHING | {"bucket_width": 6}, "filters": {"max_length": 24}},
    "val_share": {"val": None, "val_share": 0.15, "seed": 5},
    "factors": {
        split: {"data": split, "source_factors": [f"{split}.size"]} for split in ("train", "val")
    },
    "words": {"tokenization": {"kind": "word", "joint": False}},
    "word_list": {"tokenization": {"kind": "word", "vocab_file": "words.txt"}},
    "marks": {
        "target_lang": "hi",
        "batching": {"max_tokens": 200, "tokens_per_update": 400, "heaviest_first": True},
    },
    "own_accumulation": {"train": "pairs.tsv", "batching": {"max_tokens": 96, "shuffle": False}},
}
# German, English and Hindi for the same things.
WORDS = [
    ("Buch", "book", "किताब"),
    ("Wasser", "water", "पानी"),
    ("Mädchen", "girl", "लड़की"),
    ("Schule", "school", "विद्यालय"),
    ("groß", "big", "बड़ा"),
    ("Hund", "dog", "कुत्ता"),
    ("und", "and", "और"),
    ("Blume", "flower", "फूल"),
    ("Straße", "road", "सड़क"),
    ("schön", "lovely", "सुंदर"),
]


def make_module(mode, **changes):
    usual = {
        "source_lang": "de",
        "target_lang": "en",
        "train": "train",
        "val": "val",
        "tokenization": {"vocab_size": 300},
        "batching": BATCHING,
        "cache_dir": "cache",
    }
    return TranslationDataModule(**usual | MODES[mode] | changes)


def make_trainer(mode, **options):
    return Trainer(
        accelerator="cpu",
        max_epochs=3,
        accumulate_grad_batches=2 if mode == "own_accumulation" else 1,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def digest(batches):
    """Of every field, so also of the order of rows and of their padding."""
    names = ["source_ids", "target_ids", "labels", "source_padding_mask", "target_padding_mask"]
    names += ["indices", "corpus_ids", "source_factors", "num_labels", "loss_scale"]
    fields = [getattr(batch, name) for batch in batches for name in names]
    plain = [value.tolist() if torch.is_tensor(value) else value for value in fields]
    return hashlib.sha256(json.dumps(plain).encode()).hexdigest()[:16]


class Witness(LightningModule):
    """Keeps the batches that it is given."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.updates, self.validated = {}, []

    def training_step(self, batch, _):
        self.updates.setdefault(str(self.global_step), []).append(batch)
        return self.weight.sum() * batch.loss_scale

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch, _):
        self.validated.append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def digests(self):
        updates = {step: digest(batches) for step, batches in self.updates.items()}
        return {"updates": updates, "val": digest(self.validated)}


def write_text():
    generator = random.Random(0)
    for split, count in (("train", 70), ("val", 9)):
        lines = [generator.choices(WORDS, k=generator.randint(1, 6)) for _ in range(count)]
        sides = {
            "de": [" ".join(word[0] for word in line) for line in lines],
            "en": [" ".join(word[1] for word in [*line, *line[:2]]) for line in lines],
            "hi": [" ".join(word[2] for word in line) for line in lines],
            "size": [" ".join(str(len(word[0])) for word in line) for line in lines],
        }
        sides["en"][3] = ""
        for ending, texts in sides.items():
            Path(f"{split}.{ending}").write_bytes("".join(f"{text}\n" for text in texts).encode())
        if split == "train":
            rows = zip(["de", *sides["de"]], ["en", *sides["en"]], strict=True)
            Path("pairs.tsv").write_bytes("".join(f"{de}\t{en}\n" for de, en in rows).encode())
    Path("words.txt").write_bytes("".join(f"{de}\n{en}\n" for de, en, _ in WORDS[1:]).encode())


def keep_cache():
    """Move the cache beside the text, without the files that describe the machine."""
    shutil.rmtree("cache/locks")
    for note in Path("cache/notes").iterdir():
        value = json.loads(note.read_bytes())["value"]
        if isinstance(value, dict) and "stamp" in value:
            note.unlink()
    Path("cache").rename("../cache")


def record(folder):
    (folder / "text").mkdir(parents=True)
    expected = {}
    with contextlib.chdir(folder / "text"):
        write_text()
        for mode in MODES:
            whole = Witness()
            make_trainer(mode).fit(whole, make_module(mode))
            step = len(whole.updates) // 3 + 1  # after the second epoch's first update
            trainer = make_trainer(mode, max_steps=step)
            trainer.fit(Witness(), make_module(mode))
            trainer.save_checkpoint(f"../{mode}.ckpt")
            expected[mode] = {"step": step, **whole.digests()}
        keep_cache()
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
