"""Budget, coverage, hardware independence, exact gradient and resume, in every layout and mode."""

import contextlib
import json
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from seqdm import Augmentation
from tests.corpus.test_tables import tmx
from tests.harness import Model, assert_goes_on, fit, result, run_on
from tests.support import WORDS, make_module, random_pairs, write_pairs

PAIRS = [(f"{source}.", f"{target}.") for source, target in random_pairs(90, longest=8)]
BUDGET = 120
DECODER = {"layout": "decoder_only"}
REVERSE = {"data": "train", "source_lang": "en", "target_lang": "de"}
MONOLINGUAL = {"data": "train.en", "lang": "en"}
BART = MONOLINGUAL | {"denoise": "bart"}
DOCUMENTS = {"data": "train", "documents": "train.ids"}
CONTEXT = {"context": 2, "prompt": "{context} | {source}"}
LANGS = ["de", "en", "fr"]
CUT = {"max_length": 12, "truncate": True}
EVEN = "tests.integration.test_contract.even_rows"
CHAT = {
    "vocab_size": 330,
    "chat_template": "{% for m in messages %}{{ m.content }}{{ mark }}{{ eos_token }}{% endfor %}",
    "chat_template_kwargs": {"mark": "!"},
}
# Each mode's arguments, and each corpus's pairs in an epoch.
MODES = {
    "bpe": ({}, [90]),
    "unigram": ({"tokenization": {"kind": "unigram", "vocab_size": 300}}, [90]),
    "word_a_side": ({"tokenization": {"kind": "word", "joint": False}}, [90]),
    "char": ({"tokenization": {"kind": "char"}}, [90]),
    "vocab_file": ({"tokenization": {"kind": "word", "vocab_file": "words.txt"}}, [90]),
    "pretrained": ({"tokenization": {"pretrained": "given.json", "source_prefix": "kan "}}, [90]),
    "extended": ({"tokenization": {"pretrained": "narrow", "extend": 40}}, [90]),
    "decoder_only": ({"batching": DECODER}, [90]),
    "loss_on_all": ({"batching": DECODER | {"loss_on": "all", "bucket_width": 8}}, [90]),
    "one_sided": ({"source_lang": None, "batching": DECODER}, [90]),
    "multiples": ({"batching": {"pad_to_multiple_of": 8, "rows_multiple_of": 4}}, [90]),
    "in_order": ({"batching": {"shuffle": False, "max_pairs": 5}}, [90]),
    "buckets": ({"batching": {"bucket_width": 5}}, [90]),
    "heaviest_first": ({"batching": {"heaviest_first": True}}, [90]),
    "truncated": ({"filters": {"max_length": 7, "truncate": True}}, [90]),
    "eval_budget": ({"val_share": 0.1, "batching": {"eval_max_tokens": 40}}, [81]),
    "held_out": ({"val_share": 0.1}, [81]),
    "held_out_of_one": (
        {"train": ["train", {"data": "small", "hold_out": False}], "val_share": 0.1},
        [81, 10],
    ),
    "factors": ({"train": {"data": "train", "source_factors": ["train.de"]}}, [90]),
    "both_directions": ({"train": ["train", REVERSE | {"tag": "<2de>"}]}, [90, 90]),
    "declared": (
        {
            "source_lang": LANGS,
            "target_lang": LANGS,
            "train": "three.{lang}",
            "corpus_defaults": {"tag": ["<{source_lang}>"], "target_tag": "<2{target_lang}>"},
            "val_share": 0.1,
        },
        [27] * 6,
    ),
    "reversed_without_leaks": (
        {
            "train": {"data": "train", "both_directions": True},
            "test": "leaking",
            "filters": {"drop_leaks": True},
        },
        [89, 89],
    ),
    "weighted_temperature": (
        {"train": ["train", {"data": "small", "weight": 3}], "batching": {"temperature": 2}},
        [50, 50],
    ),
    "weights": ({"train": ["train", {"data": "small", "weight": 3}]}, [25, 75]),
    "temperature": ({"train": ["train", "small"], "batching": {"temperature": 2}}, [75, 25]),
    "temperature_by_direction": (
        {"train": ["train", "small", REVERSE | {"data": "small"}], "batching": {"temperature": 2}},
        [75, 8, 27],
    ),
    "weights_with_buckets": (
        {
            "train": ["train", {"data": "small", "weight": 1}],
            "batching": {"bucket_width": 5, "heaviest_first": True},
            "augmentation": {"subword_dropout": 0.1},
        },
        [50, 50],
    ),
    "own_filters": (
        {
            "train": [
                {"data": "train", "filters": CUT},
                {"data": "train", "filters": {"keep": EVEN}},
            ]
        },
        [90, 45],
    ),
    "defaults": (
        {"train": ["train", REVERSE], "corpus_defaults": {"tag": "<2{target_lang}>"}},
        [90, 90],
    ),
    "prompt": (
        {"corpus_defaults": {"prompt": "{source} = "}, "batching": DECODER, "filters": CUT},
        [90],
    ),
    "chat": (
        {"tokenization": CHAT, "batching": DECODER, "augmentation": {"subword_dropout": 0.3}},
        [90],
    ),
    "own_augmentation": (
        {
            "train": ["train", REVERSE | {"augment": {"upper_case": 0.5, "subword_dropout": 0.3}}],
            "augmentation": {"typos": 0.3},
        },
        [90, 90],
    ),
    "translation_memory": (
        {"train": {"data": "t.tmx", "inline_codes": "keep", "expected_findings": ["copies"]}},
        [90],
    ),
    "monolingual": (
        {"train": ["train", MONOLINGUAL], "batching": DECODER, "tokenization": CHAT},
        [90, 90],
    ),
    "bart": ({"train": ["train", BART]}, [90, 90]),
    "t5": (
        {
            "train": MONOLINGUAL | {"denoise": "t5", "denoise_share": 0.25},
            "tokenization": {"vocab_size": 400},
        },
        [90],
    ),
    "denoised_directions": (
        {
            "source_lang": LANGS,
            "target_lang": LANGS,
            "train": ["three.{lang}", {"data": "three.{lang}", "lang": LANGS, "denoise": "bart"}],
            "corpus_defaults": {"tag": "<2{target_lang}>"},
            "augmentation": {"subword_dropout": 0.3},
            "loading": {"num_workers": 2},
        },
        [30] * 9,
    ),
    "conversations": (
        {
            "train": [
                {"data": "talks.jsonl", "messages": "talk", "augment": False},
                {"data": "train", "prompt": ["{source}", "? {source}"], "system": "kan"},
                MONOLINGUAL,
            ],
            "tokenization": CHAT,
            "batching": DECODER,
            "filters": {"max_length": 30, "truncate": True},
            "augmentation": {"subword_dropout": 0.3},
        },
        [30, 90, 90],
    ),
    "preferences": ({"train": {"data": "train", "rejected": "train.de"}}, [90]),
    "preferences_in_one_row": (
        {
            "train": {"data": "train", "rejected": "train.de"},
            "batching": DECODER | {"bucket_width": 8},
        },
        [90],
    ),
    "paragraphs": ({"train": DOCUMENTS | {"join": 2}}, [54]),
    "held_out_documents": ({"train": DOCUMENTS, "val_share": 0.1}, [80]),
    "context": (
        {
            "train": DOCUMENTS | CONTEXT | {"both_directions": True},
            "filters": {"max_length": 30, "truncate": True},
            "augmentation": {"subword_dropout": 0.3},
        },
        [90, 90],
    ),
    "denoised_schedule": (
        {
            "train": [
                DOCUMENTS | CONTEXT | {"context": 1},
                BART | {"data": "small.en", "join": 1, "weight": {0: 3, 1: 0}},
            ],
            "augmentation": {"subword_dropout": 0.1},
        },
        [25, 75],
    ),
    "workers": ({"loading": {"num_workers": 2}}, [90]),
    "schedule": ({"train": ["train", {"data": "small", "weight": {0: 3, 1: 0}}]}, [25, 75]),
}
AUGMENTATIONS = dict.fromkeys(vars(Augmentation()), 0.3)
AUGMENTATIONS["transform"] = "tests.augment.test_augmentation.lengthen"
MODES |= {name: ({"augmentation": {name: rate}}, [90]) for name, rate in AUGMENTATIONS.items()}
MODES["all_augmentations"] = (MODES["workers"][0] | {"augmentation": AUGMENTATIONS}, [90])
pytestmark = pytest.mark.xdist_group("contract")


def even_rows(table):
    return [row % 2 == 0 for row in range(len(table))]


def data_of(mode):
    data = MODES[mode][0]
    batching = {"max_tokens": BUDGET, "tokens_per_update": 150} | data.get("batching", {})
    return data | {"batching": batching, "cache_dir": "cache"}


def checkpoint_of(mode):
    """From two processes, in the second epoch, after its first batch."""
    return f"{mode}-2-batch_end-1-1.ckpt"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("contract")):
        write_pairs("train", PAIRS)
        Path("train.ids").write_text("".join(f"{at // 5}\n" for at in range(90)))
        turns = [
            {"role": role, "content": text}
            for pair in PAIRS
            for role, text in zip(["user", "assistant"], pair, strict=True)
        ]
        talks = (json.dumps({"talk": turns[at : at + 6]}) for at in range(0, 180, 6))
        Path("talks.jsonl").write_text("\n".join(talks))
        write_pairs("small", random_pairs(10, seed=1, longest=8))
        distinct = [(f"{de} {at}", f"{en} {at}") for at, (de, en) in enumerate(PAIRS[:30])]
        write_pairs("three", [(de, en, f"le {de}") for de, en in distinct], LANGS)
        write_pairs("leaking", [("kan", max((de for de, _ in PAIRS), key=len).upper())])
        Path("t.tmx").write_text(tmx(PAIRS).replace(".</seg>", "<ph>%s</ph></seg>"), "utf-8")
        Path("words.txt").write_text("\n".join(WORDS))
        ids = {token: at for at, token in enumerate(["</s>", "<unk>", *WORDS])}
        given = Tokenizer(models.WordLevel(ids, "<unk>"))
        given.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        given.save("given.json")
        make_module(tokenization={"vocab_size": 270}).save_tokenizer("narrow")

        def options(mode, label, **more):
            return {"name": f"{mode}-{label}", "data": data_of(mode), **more}

        run_on(2, [options(mode, 2, save_at=["batch_end-1-1"]) for mode in MODES])
        run_on(3, [options(mode, "2to3", resume=checkpoint_of(mode)) for mode in MODES])
    return folder


def plain_loop(module, accumulation):
    """Each update as one batch, with the mean token loss and any mean pair loss, and no scale."""
    model, loader = Model(), module.train_dataloader()
    optimizer = model.configure_optimizers()
    for epoch in range(2):
        loader.set_epoch(epoch)
        batches = iter(loader)
        while window := list(islice(batches, accumulation)):
            logits = torch.cat([model(batch).flatten(0, 1) for batch in window])
            labels = torch.cat([batch.labels.flatten() for batch in window])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            if window[0].rejected is not None:
                torch.cat(list(map(model.preference_losses, window))).mean().backward()
            optimizer.step()
    module.teardown()
    return model.weights()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_the_guarantees_hold(mode, folder, monkeypatch):
    monkeypatch.chdir(folder)
    fit(f"{mode}-1", data_of(mode))
    fit(f"{mode}-2to1", data_of(mode), resume=checkpoint_of(mode))
    one, two, three = (result(f"{mode}-{label}") for label in (1, 2, "2to3"))

    assert max(run["largest"] for run in (one, two, three)) <= BUDGET

    steps = len(one["updates"]) // 2
    for epoch in (range(steps), range(steps, 2 * steps)):
        seen = Counter(pair for step in epoch for pair in one["updates"][step])
        later = "schedule" in mode and epoch.start
        for corpus, quota in enumerate([100, 0] if later else MODES[mode][1]):
            times = [count for (owner, _), count in seen.items() if owner == corpus]
            assert sum(times) == quota
            is_weighted = any(word in mode for word in ("weight", "temperature", "schedule"))
            assert set(times) == {1} or is_weighted

    assert_goes_on(two, one, 0)
    expected = plain_loop(make_module(**data_of(mode)), one["accumulation"])
    assert (one["weights"] - expected).abs().max() < 1e-9
    assert (expected - Model().weights()).abs().max() > 1e-2

    step = steps + 1 // two["accumulation"]
    assert_goes_on(result(f"{mode}-2to1"), one, step)
    assert_goes_on(three, one, step)
    assert Path(f"{mode}-2to3.children").read_text() == "0"


@pytest.mark.parametrize(
    "mode", ["schedule", "denoised_schedule", *AUGMENTATIONS, "all_augmentations"]
)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_they_hold_under_another_budget_and_in_any_loop(mode, folder, monkeypatch):
    monkeypatch.chdir(folder)
    two, data = result(f"{mode}-2"), data_of(mode)
    data["batching"] |= {"max_tokens": 70}
    fit(f"{mode}-small", data, resume=checkpoint_of(mode))
    small = result(f"{mode}-small")
    assert_goes_on(small, two, min(small["updates"]))
    assert small["largest"] <= 70

    data["batching"] |= {"plan_tokens": BUDGET}
    model, loader = Model(), (module := make_module(**data)).loader()
    optimizer = model.configure_optimizers()
    for update in chain(loader.updates(), loader.updates()):
        for batch in update:
            (model.summed_loss(batch) * batch.loss_scale / len(update)).backward()
        optimizer.step()
        optimizer.zero_grad()
    module.teardown()
    assert (model.weights() - two["weights"]).abs().max() < 1e-9
