"""The scripts in examples/, as a user runs them, on tiny models with real tokenizers."""

import json
import math
import re
from pathlib import Path

import pytest
import torch
import yaml

from tests.extras import transformers
from tests.processes import run_script
from tests.support import ROOT, SMOL, write_pairs

T5 = "google-t5/t5-small"
PAIRS = [("The house is small.", "Das Haus ist klein."), ("Good morning", "Guten Morgen")] * 4
LANGS = ["--source_lang", "en", "--target_lang", "de"]


@pytest.fixture(autouse=True)
def corpus():
    Path("data").mkdir()
    for split, pairs in {"train": PAIRS, "val": PAIRS[:2], "test": PAIRS[:2]}.items():
        write_pairs(f"data/{split}", pairs, ("en", "de"))


def tiny(name, kind, **sizes):
    torch.manual_seed(0)
    kind.from_config(transformers.AutoConfig.from_pretrained(name, **sizes)).save_pretrained("tiny")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained("tiny")
    return kind.from_pretrained("tiny")


def tiny_t5():
    sizes = {"d_model": 8, "d_ff": 8, "num_layers": 1, "num_decoder_layers": 1}
    return tiny(T5, transformers.AutoModelForSeq2SeqLM, **sizes)


def exported(folder, before):
    model = type(before).from_pretrained(folder)
    changes = zip(model.parameters(), before.parameters(), strict=True)
    assert not all(torch.equal(ours, theirs.to(ours.dtype)) for ours, theirs in changes)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def written(path):
    return Path(path).read_bytes().decode().split("\n")[:-1]


def test_the_cli_exports_a_model_that_gives_the_evaluators_translations():
    before, script = tiny_t5(), ROOT / "examples/finetune.py"
    options = ["--model.name", "tiny", "--model.max_new_tokens", 6, "--trainer.accelerator", "cpu"]
    run_script(script, "fit", "--config", ROOT / "examples/t5.yaml", *options)
    model, tokenizer = exported("outputs/model", before)
    for (source, _), line in zip(PAIRS[:2], written("outputs/val.en-de.txt"), strict=True):
        inputs = tokenizer(f"translate English to German: {source}", return_tensors="pt")
        assert tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True) == line
    logged = yaml.safe_load(Path("outputs/lightning_logs/version_0/hparams.yaml").read_text())
    assert logged["seqdm"]["batching"] == {"max_tokens": 1024}


def tiny_chat_model():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    return tiny(SMOL, transformers.AutoModelForCausalLM, **sizes, **heads)


def test_lora_exports_a_chat_model_that_gives_the_scored_translations():
    before = tiny_chat_model()
    options = ["--name", "tiny", "--max_steps", 2, "--max_new_tokens", 6]
    output = run_script(ROOT / "examples/lora.py", "data/train", "data/val", *LANGS, *options)
    assert "After: {'eval_bleu'" in output
    model, tokenizer = exported("outputs/model", before)
    system = {"role": "system", "content": "You translate English into German."}
    for (source, _), line in zip(PAIRS[:2], written("outputs/val.en-de.txt"), strict=True):
        turns = [system, {"role": "user", "content": source}]
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        answer = model.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].size(1) :]
        assert tokenizer.decode(answer, skip_special_tokens=True).split() == line.split()


@pytest.mark.parametrize("loss", ["cpo", "dpo"])
def test_a_preference_stage_comes_to_prefer_the_better_translations(loss):
    before = tiny_chat_model()
    for name, pairs in {"train": PAIRS, "val": [("The house", "Das Haus")]}.items():
        rows = ({"en": en, "de": de, "rejected": f"Nein, nein: {en}"} for en, de in pairs)
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ["--name", "tiny", "--loss", loss, "--learning_rate", 0.01]
    output = run_script(ROOT / "examples/cpo.py", "train.jsonl", "val.jsonl", *LANGS, *options)
    exported("outputs", before)
    logged = {name: float(value) for name, value in re.findall(r"'(\w+)': '?([\d.]+)", output)}
    assert logged["eval_reward_accuracy"] == 1 and "reward_accuracy" in logged
    assert logged["eval_loss"] < logged["train_loss"]
    if loss == "dpo":  # at its one update, the model still equals its reference
        assert logged["train_loss"] == pytest.approx(math.log(2), abs=1e-3)
