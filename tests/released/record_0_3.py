"""Record what seqdm 0.3 stored, and the batches that follow. It uses the public API alone.

`stored/0.3.0` was written by commit 22c2731, and must never be written again:

    python -m tests.released.record_0_3 tests/released/stored/0.3.0

`expected.json` has the digests of the batches and the names of the cache's entries. The archive
`files.tar.xz` has these:

    text/           the corpora, and the tokenizers that modes load
    cache/          one cache for all modes
    checkpoints/    Lightning's for each mode, for other moments of a run, for the toy module, and
                    for the runs that an earlier release began
    hf/             those of seqdm.hf.Trainer
    exported/       the folders of `save_tokenizer`
    states.json     each mode's `state_dict()` of its module and of a loader
    ranks.json      the states of loaders that served one of two ranks
"""

import contextlib
import gzip
import hashlib
import io
import json
import random
import shutil
import sys
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sentencepiece
import torch
from lightning.pytorch import Callback
from tokenizers import Tokenizer, models, pre_tokenizers

from seqdm import ToyArithmeticDataModule, TranslationDataModule
from tests.released import record_0_1, record_0_2
from tests.released.record_0_1 import WORDS, keep_cache, make_trainer
from tests.released.record_0_2 import splits

STORED = Path(__file__).parent / "stored"
ENTRY_KINDS = ("tokenizers", "corpora", "lengths", "languages")
BATCH_FIELDS = (
    *("source_ids", "target_ids", "labels", "source_padding_mask", "target_padding_mask"),
    *("indices", "corpus_ids", "num_labels", "loss_scale", "pair_scale", "pad_id", "decoder_only"),
    *("given_targets", "source_factors", "target_factors", "factor_labels", "extras", "rejected"),
)


def lengthen(source, target, rng):
    return source + " und" * rng.randrange(4), target + " and" * rng.randrange(4)


def scores_well(pairs):
    return pc.greater(pairs["score"], 0.1)


def labelled(data="{}", **options):
    """The same options for train and val. In a string, {} stands for the split."""
    return {
        split: {
            name: value.format(split) if isinstance(value, str) else value
            for name, value in {"data": data, **options}.items()
        }
        for split in ("train", "val")
    }


def factored(split, *sides):
    files = {"source": [f"{split}.size"], "target": [f"{split}.initial"]}
    return {"data": split} | {f"{side}_factors": files[side] for side in sides}


def in_documents(**options):
    return {
        split: corpus | {"documents": f"{corpus['data']}.ids"}
        for split, corpus in splits(**options).items()
    }


TRAINED = {"vocab_size": 310}
CHAT = TRAINED | {
    "chat_template": record_0_2.CHAT.replace("{{ eos_token }}", "{{ mark }}{{ eos_token }}"),
    "chat_template_kwargs": {"mark": "!"},
    "special_tokens": ["<user>", "<assistant>"],
}
PIECES = {"pretrained": "pieces.model", "decoder_start_id": 1}
CODES = {"de": "deu_Latn", "en": "eng_Latn"}
BATCHING = {"max_tokens": 120, "tokens_per_update": 200}
DECODER = {"layout": "decoder_only", "max_tokens": 240}
DROPOUT = {"subword_dropout": 0.3}
CUT = {"max_length": 14, "truncate": True}
REVERSE = {"data": "train", "source_lang": "en", "target_lang": "de"}
MONOLINGUAL = {"data": "train.en", "lang": "en"}
BART = MONOLINGUAL | {"denoise": "bart"}
CONTEXT = {"context": 2, "prompt": "{context} | {source}"}
PROMPT = {"prompt": "[{target_language}] {source} ="}
LANGS = ["de", "en", "fr"]
DIRECTIONS = {"source_lang": LANGS, "target_lang": LANGS, "train": "three.{lang}"}
HOLD_OUT = {"val": None, "val_share": 0.15}
TALKS = {"data": "talks.jsonl", "messages": "talk"}
RATES = ("subword_dropout", "upper_case", "lower_case", "title_case", "drop_end_punctuation")
AUGMENTATIONS = dict.fromkeys((*RATES, "typos"), 0.3) | {
    "transform": "tests.released.record_0_3.lengthen"
}
KEEP = {"keep": "tests.released.record_0_3.scores_well"}
DIRTY = {"data": "dirty.jsonl", "extra_columns": ["score"]}
EVERY_FILTER = KEEP | {
    "max_length": 40,
    "max_target_length": 22,
    "truncate": True,
    "truncate_eval_source": True,
    "max_ratio": 3.0,
    "deduplicate": True,
    "drop_overlap": True,
    "drop_leaks": True,
    "drop_copies": True,
    "drop_misaligned": True,
    "check_language": True,
}
# All but shuffle=False, which goes with neither buckets nor a temperature.
EVERY_BATCHING = DECODER | {
    "max_tokens": 300,
    "tokens_per_update": 500,
    "plan_tokens": 420,
    "max_pairs": 8,
    "pad_to_multiple_of": 4,
    "rows_multiple_of": 2,
    "bucket_width": 12,
    "bucket_scaling": False,
    "heaviest_first": True,
    "loss_on": "all",
    "temperature": 2.0,
    "epoch_size": 70,
}

MODES = {
    # Tokenizers
    "bpe": {},
    "unigram": {"tokenization": {"kind": "unigram", "vocab_size": 290}},
    "word_a_side": {"tokenization": {"kind": "word", "joint": False}},
    "char": {"tokenization": {"kind": "char"}},
    "vocab_file": {"tokenization": {"kind": "word", "vocab_file": "words.txt"}},
    "pretrained": {"tokenization": {"pretrained": "given.json", "source_prefix": "und "}},
    "language_codes": {
        "tokenization": {"pretrained": "given.json", "decoder_start_id": 0}
        | {"add_tokens": list(CODES.values()), "language_codes": CODES}
    },
    "sentencepiece": {"tokenization": PIECES, "augmentation": DROPOUT},
    "tokenizer_options": {
        "tokenization": TRAINED
        | {"min_frequency": 2, "sample_bytes": 2000, "keep_marks": True, "normalize": "NFKC"}
        | {"special_tokens": ["START", "END"], "special_roles": {"bos": "START", "eos": "END"}}
        | {"add_tokens": ["<new>"], "pad_vocab_to_multiple_of": 64, "add_bos": False}
    },
    # Shapes and updates
    "decoder_only": {"batching": DECODER},
    "loss_on_all": {"batching": DECODER | {"loss_on": "all", "bucket_width": 8}},
    "one_sided": splits("{}.en") | {"source_lang": None, "batching": DECODER},
    "multiples": {"batching": {"max_tokens": 200, "pad_to_multiple_of": 8, "rows_multiple_of": 4}},
    "in_order": {"batching": {"shuffle": False, "max_pairs": 5}},
    "buckets": {"batching": {"bucket_width": 5}},
    "heaviest_first": {"batching": {"heaviest_first": True}},
    "plan_tokens": {"batching": {"max_tokens": 70, "plan_tokens": 128}},
    "own_accumulation": {"batching": {"tokens_per_update": None}},
    "val_every_n_updates": {"val_every_n_updates": 2, "seed": 3},
    "workers": {"loading": {"num_workers": 2}},
    # Held-out pairs. `earlier.ckpt` is the checkpoint of "held_out". As `pretrained` it gives only
    # its tokenizer. "inherited" loads its state too, and so holds out its pairs under another seed.
    "held_out": HOLD_OUT | {"seed": 5},
    "from_checkpoint": HOLD_OUT | {"tokenization": {"pretrained": "earlier.ckpt"}, "seed": 6},
    "inherited": HOLD_OUT | {"tokenization": {"pretrained": "earlier.ckpt"}, "seed": 6},
    "held_out_documents": HOLD_OUT | {"train": in_documents()["train"]},
    # Directions and mixes
    "both_directions": {"train": ["train", REVERSE | {"tag": "<2de>"}]},
    "defaults": {"train": ["train", REVERSE], "corpus_defaults": {"tag": "<2{target_lang}>"}},
    "declared": DIRECTIONS
    | HOLD_OUT
    | {"corpus_defaults": {"tag": ["<{source_lang}>"], "target_tag": "<2{target_lang}>"}},
    "reversed_without_leaks": {
        "train": {"data": "train", "both_directions": True},
        "test": "leaking",
        "filters": {"drop_leaks": True},
    },
    "weights": {"train": ["train", {"data": "small", "weight": 3}]},
    "temperature": {"train": ["train", "small"], "batching": {"temperature": 2}},
    "weighted_temperature": {
        "train": ["train", {"data": "small", "weight": 3}],
        "batching": {"temperature": 2},
    },
    "schedule": {"train": ["train", {"data": "small", "weight": {0: 3, 1: 1, 2: 0}}]},
    # Prompts and conversations
    "prefix": {
        "tokenization": TRAINED | {"source_prefix": "to {target_lang}: ", "source_suffix": " ="}
    },
    "prompt": {"corpus_defaults": {"prompt": "{source} = "}, "batching": DECODER, "filters": CUT},
    "prompt_columns": splits("{}.jsonl", prompt="{topic}: {source}\n"),
    "chat": {"tokenization": CHAT, "batching": DECODER, "augmentation": DROPOUT},
    "conversations": {
        "train": [
            TALKS | {"augment": False},
            {"data": "train", "prompt": ["{source}", "? {source}"], "system": "und"},
            MONOLINGUAL,
        ],
        "val": {"data": "val_talks.jsonl", "messages": "talk"},
        "predict": {"data": "val_talks.jsonl", "messages": "talk"},
        "tokenization": CHAT,
        "batching": DECODER | {"tokens_per_update": 600},
        "filters": {"max_length": 70, "truncate": True},
        "augmentation": DROPOUT,
    },
    "held_out_conversations": HOLD_OUT
    | {"train": TALKS, "tokenization": CHAT, "batching": DECODER},
    # Monolingual text
    "monolingual": {"train": ["train", MONOLINGUAL], "batching": DECODER, "tokenization": CHAT},
    "bart": {"train": ["train", BART], "val": ["val", BART | {"data": "val.en"}]},
    "t5": labelled("{}.en", lang="en", denoise="t5", denoise_share=0.25)
    | {"tokenization": {"vocab_size": 400}},
    "denoised_directions": DIRECTIONS
    | {
        "train": ["three.{lang}", {"data": "three.{lang}", "lang": LANGS, "denoise": "bart"}],
        "val": REVERSE | {"data": "val"},
        "predict": REVERSE | {"data": "val"},
        "corpus_defaults": {"tag": "<2{target_lang}>"},
        "batching": {"max_tokens": 300, "tokens_per_update": 600},
        "augmentation": DROPOUT,
        "loading": {"num_workers": 2},
    },
    # Documents
    "paragraphs": in_documents(join=2),
    "context": in_documents(**CONTEXT)
    | {
        "train": in_documents(**CONTEXT, both_directions=True)["train"],
        "filters": {"max_length": 30, "truncate": True},
        "augmentation": DROPOUT,
    },
    "denoised_schedule": {
        "train": [
            in_documents(**CONTEXT | {"context": 1})["train"],
            BART | {"data": "small.en", "join": 1, "weight": {0: 3, 1: 1, 2: 0}},
        ],
        "augmentation": {"subword_dropout": 0.1},
    },
    # What stands beside a pair
    "preferences": labelled(rejected="{}.worse") | {"batching": {"max_tokens": 240}},
    "preferences_in_one_row": labelled(rejected="{}.worse")
    | {"batching": DECODER | {"bucket_width": 8}},
    "factors": {
        "train": factored("train", "source", "target"),
        "val": factored("val", "source", "target"),
        "predict": factored("val", "source"),
    },
    "extra_columns": labelled("{}.jsonl", extra_columns=["year", "score"]),
    "references": {
        split: {"data": "val", "references": ["val.worse"]} for split in ("val", "test")
    },
    # Formats. `held_in_memory` gives the data set of "in_memory".
    "translation_memory": {
        "train": {"data": "train.tmx", "inline_codes": "keep", "expected_findings": ["copies"]}
    },
    "lost_codes": {"train": "train.tmx"},
    "bad_rows": {"train": {"data": "ragged.tsv", "bad_rows": "drop"}},
    "compressed_csv": {"train": {"data": "train.csv.gz", "delimiter": ";", "encoding": "cp1252"}},
    "parquet_glob": {"train": "part-*.parquet"},
    "tables_with_ids": DIRECTIONS
    | {"train": "rows.{lang}.jsonl", "corpus_defaults": {"tag": "<2{target_lang}>"}},
    "in_memory": {},
    # Filters
    "truncated": {"filters": CUT | {"max_length": 7}},
    "too_long": {"filters": {"max_length": 16, "max_target_length": 14}},
    "max_ratio": {"train": DIRTY, "corpus_defaults": PROMPT, "filters": {"max_ratio": 3}},
    "max_ratio_in_one_row": {
        "train": DIRTY,
        "corpus_defaults": PROMPT,
        "filters": {"max_ratio": 3},
        "batching": DECODER,
    },
    "check_language": {"train": DIRTY, "filters": {"check_language": True}},
    "check_language_of_directions": DIRECTIONS
    | {"corpus_defaults": {"tag": "<2{target_lang}>"}, "filters": {"check_language": True}},
    "deduplicate": {"train": DIRTY, "filters": {"deduplicate": True}},
    "drop_overlap": {"train": DIRTY, "filters": {"drop_overlap": True}},
    "drop_copies": {"train": DIRTY, "filters": {"drop_copies": True}},
    "keep": {"train": DIRTY, "filters": KEEP},
    "drop_misaligned": {
        "train": "shifted.jsonl",
        "filters": {"drop_misaligned": True},
        "batching": {"max_tokens": 400, "tokens_per_update": 600},
    },
    "every_option": {
        "train": [DIRTY, DIRTY | {"data": "shifted.jsonl"}],
        "corpus_defaults": PROMPT,
        "filters": EVERY_FILTER,
        "batching": EVERY_BATCHING,
    },
    # Augmentation
    **{name: {"augmentation": {name: value}} for name, value in AUGMENTATIONS.items()},
    "all_augmentations": {"augmentation": AUGMENTATIONS, "loading": {"num_workers": 2}},
    "own_augmentation": {
        "train": ["train", REVERSE | {"augment": DROPOUT | {"upper_case": 0.5}}],
        "augmentation": {"typos": 0.3},
    },
    "augmented_in_order": {"augmentation": DROPOUT, "batching": {"shuffle": False}},
    # An epoch of two windows. Its states are saved shortly before the first one ends.
    "windows": {
        "train": ["train", "small"],
        "augmentation": DROPOUT,
        "batching": {"max_tokens": 4000, "tokens_per_update": None, "epoch_size": 132_000},
    },
}
# For the modes of the filters, the reasons for which they must have dropped pairs.
DROPS = {
    "reversed_without_leaks": {"leak"},
    "bad_rows": {"malformed"},
    "too_long": {"too_long"},
    "max_ratio": {"ratio"},
    "max_ratio_in_one_row": {"ratio"},
    "check_language": {"language"},
    "deduplicate": {"duplicate"},
    "drop_overlap": {"overlap"},
    "drop_copies": {"copy"},
    "keep": {"keep"},
    "drop_misaligned": {"misaligned"},
    "every_option": {"empty", "misaligned", "copy", "language", "ratio", "keep", "overlap"}
    | {"leak", "duplicate"},
}
EXPORTED = ("bpe", "prefix", "chat", "prompt", "declared", "sentencepiece", "word_a_side")
HF_MODES = ("held_out", "chat")  # for an encoder-decoder model and for a decoder-only one
RANKED_MODES = ("bpe", "buckets", "denoised_schedule")
TOYS = {
    "one_digit": {"batching": {"layout": "decoder_only", "max_tokens": 200}},
    "two_digits": {"digits": 2, "problems": 80, "batching": {"max_tokens": 200}},
}
# The runs of earlier releases that this one went on with.
EARLIER = {
    "0.1.0": (record_0_1, ["plain", "weights_and_tags", "buckets", "val_share"]),
    "0.2.0": (record_0_2, ["plain", "dropout", "chat_dropout", "schedule", "ratio", "noise"]),
}


def held_in_memory(mode):
    """The arguments that no checkpoint can hold."""
    if mode != "in_memory":
        return {}
    return {"train": datasets.Dataset.from_list(rows_of(sentence_pairs(50, seed=1)))}


def module_state_in(checkpoint):
    return torch.load(checkpoint, weights_only=True)["TranslationDataModule"]


def make_module(mode, **changes):
    usual = {"source_lang": "de", "target_lang": "en", "cache_dir": "cache"}
    arguments = usual | splits() | {"tokenization": TRAINED} | MODES[mode]
    arguments["batching"] = BATCHING | arguments.get("batching", {})
    module = TranslationDataModule(**arguments | held_in_memory(mode) | changes)
    if mode == "inherited":
        module.load_state_dict(module_state_in("earlier.ckpt"))
    return module


# What is served


def as_plain(value):
    if torch.is_tensor(value):
        return [str(value.dtype), list(value.shape), value.tolist()]
    if isinstance(value, dict):
        return {name: as_plain(item) for name, item in value.items()}
    if hasattr(value, "source_ids"):
        return [as_plain(getattr(value, name)) for name in BATCH_FIELDS]
    return value


def digest(batches):
    """Of every field, so also of the order of rows, of their padding and of the dtypes."""
    return hashlib.sha256(json.dumps(list(map(as_plain, batches))).encode()).hexdigest()[:16]


def as_first_corpus(batch):
    """0.3 gave every evaluation corpus the id 0."""
    for part in filter(None, (batch, batch.rejected)):
        part.corpus_ids = part.corpus_ids.clamp(max=0)
    return batch


def digests_of(module, split):
    """A digest of an evaluation split's batches or, for several corpora, a dict of them."""
    loaders = module.loader(split)
    if isinstance(loaders, dict):
        return {name: digest(map(as_first_corpus, loader)) for name, loader in loaders.items()}
    return digest(loaders)


def evaluation_digests(module, mode):
    names = ("val", "test", "predict") if "test" in MODES[mode] else ("val", "predict")
    return {split: digests_of(module, split) for split in names}


def next_updates(loader, count=4):
    """Digests of a loader's next updates, which may reach into the next epoch."""
    with contextlib.closing(loader):
        updates = (update for _ in range(2) for update in loader.updates())
        return list(map(digest, islice(updates, count)))


class Witness(record_0_1.Witness):
    def validation_step(self, batch, batch_index, dataloader_idx=0):
        self.validated.append(as_first_corpus(batch))

    def digests(self, first_step=0):
        updates = [batches for step, batches in self.updates.items() if int(step) >= first_step]
        return {"updates": list(map(digest, updates)), "val": digest(self.validated)}


class ScheduledWitness(Witness):
    """Halves its learning rate after each epoch but the first, and notes each update's rate."""

    def __init__(self):
        super().__init__()
        self.rates = {}

    def on_validation_epoch_end(self):
        self.log("plateau", 1.0)

    def on_before_optimizer_step(self, optimizer):
        self.rates[self.global_step] = optimizer.param_groups[0]["lr"]

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return [optimizer], [{"scheduler": scheduler, "monitor": "plateau"}]

    def digests(self, first_step=0):
        rates = [rate for step, rate in self.rates.items() if step >= first_step]
        return super().digests(first_step) | {"rates": rates}


def entry_names(cache="cache"):
    manifests = (path for kind in ENTRY_KINDS for path in Path(cache, kind).glob("*/manifest.json"))
    return sorted(path.parent.relative_to(cache).as_posix() for path in manifests)


# The text


def sentence_pairs(count, seed, longest=8):
    generator = random.Random(seed)
    lines = [generator.choices(WORDS, k=generator.randint(2, longest)) for _ in range(count)]
    return [
        (
            " ".join(word[0] for word in line) + ".",
            " ".join(word[1] for word in [*line, *line[: generator.randrange(2)]]) + ".",
        )
        for line in lines
    ]


def with_french(pairs):
    french = ["livre", "eau", "fille", "école", "grand", "chien", "et", "fleur", "rue", "beau"]
    in_french = dict(zip((row[0] for row in WORDS), french, strict=True))
    return [
        (source, target, " ".join(in_french[word] for word in source[:-1].split()) + ".")
        for source, target in pairs
    ]


def rows_of(pairs):
    return [
        {"de": source, "en": target, "topic": ["law", "art"][number % 2]}
        | {"score": (number + 1) % 16 / 16, "year": 1900 + number}
        for number, (source, target) in enumerate(pairs)
    ]


def write_lines(name, lines):
    Path(name).write_bytes("".join(f"{line}\n" for line in lines).encode())


def write_aligned(prefix, rows):
    for lang, lines in zip(LANGS, zip(*rows, strict=True), strict=False):
        write_lines(f"{prefix}.{lang}", lines)


def write_split(split, pairs):
    write_aligned(split, pairs)
    sources, targets = ([text.split() for text in side] for side in zip(*pairs, strict=True))
    write_lines(f"{split}.size", (" ".join(str(len(word)) for word in line) for line in sources))
    write_lines(f"{split}.initial", (" ".join(word[0] for word in line) for line in targets))
    write_lines(f"{split}.worse", (" ".join(["and", *line[::-2]]) for line in targets))
    write_lines(f"{split}.ids", (f"{split} {number // 5}" for number in range(len(pairs))))
    write_lines(f"{split}.jsonl", map(json.dumps, rows_of(pairs)))


def write_talks(name, pairs):
    turns = [
        {"role": role, "content": text}
        for pair in pairs
        for role, text in zip(["user", "assistant"], pair, strict=True)
    ]
    starts = range(0, len(turns), 6)
    write_lines(name, (json.dumps({"talk": turns[start : start + 6]}) for start in starts))


def write_faulty_text(train, val):
    """A pair for each filter to drop, a stretch that is out of step, and a row that is too wide."""
    french = "Le chien et la jeune fille regardent les fleurs dans la rue."
    faulty = [
        *(train[0], train[1], val[0], (max(source for source, _ in val), train[2][1])),
        *(("Schule und Buch.", "Schule und Buch."), (french, "the dog and the girl.")),
        *(("Wasser.", "water and flower and book and school and road and dog."), ("Hund.", "")),
    ]
    write_lines("dirty.jsonl", map(json.dumps, rows_of(train[:48] + faulty)))
    sources, targets = map(list, zip(*sentence_pairs(200, seed=5, longest=12), strict=True))
    targets[120:160] = targets[121:161]
    write_lines("shifted.jsonl", map(json.dumps, rows_of(zip(sources, targets, strict=True))))
    write_lines("ragged.tsv", map("\t".join, [("de", "en"), *train[:9], "abc", *train[9:]]))


def write_tables(train, three):
    lines = "".join(f"{source};{target}\r\n" for source, target in [("de", "en"), *train])
    Path("train.csv.gz").write_bytes(gzip.compress(lines.encode("cp1252"), mtime=0))
    for number, pairs in ((2, train[:25]), (10, train[25:])):
        pq.write_table(pa.Table.from_pylist(rows_of(pairs)), f"part-{number}.parquet")
    for lang, texts in zip(LANGS, zip(*three, strict=True), strict=True):
        rows = ({"id": f"row {number}", "text": text} for number, text in enumerate(texts))
        write_lines(f"rows.{lang}.jsonl", map(json.dumps, rows))


def write_tokenizers(train):
    words = [word for row in WORDS[1:] for word in row[:2]]
    write_lines("words.txt", words)
    ids = {token: number for number, token in enumerate(["</s>", "<unk>", ".", *words])}
    given = Tokenizer(models.WordLevel(ids, "<unk>"))
    given.pre_tokenizer = pre_tokenizers.Whitespace()
    given.save("given.json")
    with Path("pieces.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text for pair in train for text in pair),
            model_writer=file,
            vocab_size=48,
            normalization_rule_name="identity",
            minloglevel=2,
        )


def write_text():
    train, val = sentence_pairs(60, seed=0), sentence_pairs(9, seed=2)
    write_split("train", train)
    write_split("val", val)
    write_talks("talks.jsonl", train)
    write_talks("val_talks.jsonl", val)
    write_aligned("small", sentence_pairs(10, seed=3))
    write_aligned("three", three := with_french(sentence_pairs(20, seed=4)))
    write_tables(train, three)
    write_aligned("val", with_french(val))
    write_aligned("leaking", [("Buch", max((source for source, _ in train), key=len).upper())])
    unit = '<tuv xml:lang="{}"><seg>{}<ph>%s</ph></seg></tuv>'.format
    units = (f"<tu>{unit('de-DE', source)}{unit('en-US', target)}</tu>" for source, target in train)
    write_lines("train.tmx", ['<?xml version="1.0"?>', "<tmx><body>", *units, "</body></tmx>"])
    write_faulty_text(train, val)
    write_tokenizers(train)


# Runs


def train_loader(module, mode):
    return module.loader(accumulation=2 if mode == "own_accumulation" else 1)


def loader_in_second_epoch(module, mode):
    loader = train_loader(module, mode)
    loader.set_epoch(1)
    done = len(loader) // loader.accumulation // 2 - 2 if mode == "windows" else 1
    for _ in islice(loader.updates(), done):
        pass
    return loader


def record_loader(mode):
    """The states of a loader and its module, and what they serve next."""
    module = make_module(mode)
    loader = loader_in_second_epoch(module, mode)
    states = {"module": module.state_dict(), "loader": loader.state_dict()}
    served = {"loader": next_updates(loader), "evaluation": evaluation_digests(module, mode)}
    module.teardown()
    return states, served


def record_ranks():
    """The second of two ranks saves its loader's state. Both ranks go on from there."""
    states, served = {}, {}
    for mode in RANKED_MODES:
        loaders = [make_module(mode).loader(rank=rank, world_size=2) for rank in range(2)]
        for loader in loaders:
            loader.set_epoch(1)
            next(loader.updates())
        states[mode], served[mode] = loaders[1].state_dict(), list(map(next_updates, loaders))
    Path("../ranks.json").write_text(json.dumps(states))
    return served


def fit(mode, module, max_steps=-1, checkpoint=None, model_class=Witness, **options):
    model, trainer = model_class(), make_trainer(mode, max_steps=max_steps, **options)
    trainer.fit(model, module, ckpt_path=checkpoint)
    return model, trainer


def record_run(mode, loader_state):
    """A checkpoint at the loader's position, and the updates of a run that was never stopped."""
    loader = train_loader(make_module(mode), mode)
    updates_an_epoch = len(loader) // loader.accumulation
    assert loader_state["updates"] < updates_an_epoch, mode
    step = updates_an_epoch + loader_state["updates"]
    max_steps = step + 4 if mode == "windows" else -1
    _, trainer = fit(mode, make_module(mode), step)
    trainer.save_checkpoint(f"../checkpoints/{mode}.ckpt")
    whole, _ = fit(mode, make_module(mode), max_steps)
    if mode == "windows":
        whole.validated = []  # no epoch ends between the checkpoint and the last step
    return {"step": step, "max_steps": max_steps, "fit": whole.digests(step)}


def check_drops(mode):
    corpora = make_module(mode, cache_dir="../scratch").report()["splits"]["train"]
    reasons = {reason for corpus in corpora for reason in corpus["dropped"]}
    assert reasons >= DROPS[mode], (mode, reasons)


class SaveAtOtherMoments(Callback):
    """Saves in the second epoch, at each moment but the end of an update."""

    def __init__(self):
        self.steps = {}

    def save(self, trainer, moment):
        if trainer.current_epoch == 1:
            trainer.save_checkpoint(f"../checkpoints/moments/{moment}.ckpt")
            self.steps[moment] = trainer.global_step

    def on_train_batch_end(self, trainer, model, outputs, batch, batch_index):
        if batch_index == trainer.accumulate_grad_batches > 1:
            self.save(trainer, "inside_an_update")
        if trainer.is_last_batch:
            self.save(trainer, "before_validation")

    def on_validation_end(self, trainer, model):
        self.save(trainer, "validation_end")

    def on_train_epoch_end(self, trainer, model):
        self.save(trainer, "epoch_end")


def record_moments():
    saver = SaveAtOtherMoments()
    whole, _ = fit("bpe", make_module("bpe"), model_class=ScheduledWitness, callbacks=[saver])
    assert len(saver.steps) == 4
    run = module_state_in("../checkpoints/moments/validation_end.ckpt")["run"]
    assert run["schedulers"]["owed"]
    return {moment: whole.digests(step) for moment, step in saver.steps.items()}


def make_toy(name):
    return ToyArithmeticDataModule(**TOYS[name], cache_dir="cache")


def record_toy(name, checkpoints):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        step = len(make_toy(name).loader()) + 1
        _, trainer = fit(name, make_toy(name), step)
        trainer.save_checkpoint(checkpoints / "toys" / f"{name}.ckpt")
        whole, _ = fit(name, make_toy(name))
        return {"fit": whole.digests(step), "entries": entry_names()}


def restore_earlier(release, with_cache):
    shutil.copytree(STORED / release / "text", ".", dirs_exist_ok=True)
    if with_cache:
        shutil.copytree(STORED / release / "cache", "cache")


def record_resumed(release, mode, checkpoints):
    """Resume an earlier release's checkpoint, save after one update, and note what follows."""
    script, earlier = EARLIER[release][0], STORED / release / f"{mode}.ckpt"
    step = torch.load(earlier, weights_only=True)["global_step"] + 1
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        restore_earlier(release, with_cache=True)
        _, trainer = fit(mode, script.make_module(mode), step, earlier)
        trainer.save_checkpoint(checkpoints / release / f"{mode}.ckpt")
        whole, _ = fit(mode, script.make_module(mode), checkpoint=earlier)
    return whole.digests(step)


def hf_trainer(mode, **arguments):
    """A Trainer of a tiny model, and the list that gets a digest of each of its updates."""
    import transformers

    from seqdm.hf import Trainer

    module, batches, updates = make_module(mode), [], []

    class WitnessTrainer(Trainer):
        def batch_loss(self, model, batch):
            batches.append(batch)
            return super().batch_loss(model, batch)

    class NoteUpdate(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            updates.append(digest(batches))
            batches.clear()

    torch.manual_seed(0)
    ids = {f"{role}_token_id": getattr(module, f"{role}_id") for role in ("bos", "eos", "pad")}
    ids["vocab_size"] = module.vocab_size
    if mode == "chat":
        config = transformers.GPT2Config(n_embd=2, n_layer=1, n_head=1, n_positions=512, **ids)
        model = transformers.GPT2LMHeadModel(config)
    else:
        sizes = {"d_model": 2, "d_kv": 2, "d_ff": 2, "num_layers": 1, "num_heads": 1}
        config = transformers.T5Config(decoder_start_token_id=module.bos_id, **sizes, **ids)
        model = transformers.T5ForConditionalGeneration(config)
    usual = {"use_cpu": True, "num_train_epochs": 3, "disable_tqdm": True, "optim": "sgd"}
    args = transformers.TrainingArguments("runs", **usual | arguments)
    return WitnessTrainer(model, args, data=module, callbacks=[NoteUpdate()]), updates


def record_hf(mode, step):
    trainer, updates = hf_trainer(mode, save_steps=step)
    trainer.train()
    shutil.copytree(f"runs/checkpoint-{step}", f"../hf/{mode}")
    shutil.rmtree("runs")
    Path(f"../hf/{mode}/training_args.bin").unlink()  # a pickle that resuming does not read
    return updates[step:]


def write_archive(folder, archive):
    """The archive has neither times nor owners, and no file in it may name this machine's paths."""
    local_paths = [str(path).encode() for path in (folder, STORED.parents[2], Path(sys.prefix))]
    with tarfile.open(archive, "w:xz", preset=9) as tar:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            content = path.read_bytes()
            assert not any(local_path in content for local_path in local_paths), path
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def record_modes():
    expected, states = {}, {}
    for mode in MODES:
        # First in an empty cache, which shows the entries that the mode needs.
        states[mode], served = record_loader(mode)
        entries = entry_names()
        shutil.rmtree("cache")
        with contextlib.suppress(FileNotFoundError):
            Path("../shared").rename("cache")
        assert record_loader(mode) == (states[mode], served), mode
        expected[mode] = served | record_run(mode, states[mode]["loader"]) | {"entries": entries}
        if mode in DROPS:
            check_drops(mode)
        if mode in EXPORTED:
            make_module(mode).save_tokenizer(f"../exported/{mode}")
        if mode == "held_out":
            shutil.copy("../checkpoints/held_out.ckpt", "earlier.ckpt")
        Path("cache").rename("../shared")
    Path("../shared").rename("cache")
    shutil.rmtree("../scratch")
    Path("../states.json").write_text(json.dumps(states))
    return expected


def record(target):
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("text").mkdir()
        with contextlib.chdir(folder / "text"):
            write_text()
            modes = record_modes()
            expected = {"modes": modes, "moments": record_moments(), "ranks": record_ranks()}
            expected["hf"] = {mode: record_hf(mode, modes[mode]["step"]) for mode in HF_MODES}
            keep_cache()
        expected["toys"] = {toy: record_toy(toy, folder / "checkpoints") for toy in TOYS}
        expected["resumed"] = {
            f"{release}/{mode}": record_resumed(release, mode, folder / "checkpoints")
            for release, (_, earlier_modes) in EARLIER.items()
            for mode in earlier_modes
        }
        write_archive(folder, target / "files.tar.xz")
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
