"""The example script and the configs, as a user runs them."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

import train_toy
from seqdm import TranslationDataModule
from seqdm.cli.config import read_config
from tests.support import ROOT, random_pairs, write_pairs

SCRIPT = ROOT / "train_toy.py"
CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))


def cli(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["train_toy.py", *map(str, words)])
    return train_toy.CLI(train_toy.Translator, TranslationDataModule, subclass_mode_data=True)


def test_with_no_arguments_it_learns_the_hundred_facts(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_toy.py"])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert "Exact match on the 100 facts: 100%" in capsys.readouterr().out


def test_a_decoder_only_model_learns_them_too(monkeypatch):
    run = cli(monkeypatch, "fit", "--config", ROOT / "configs/arithmetic_decoder_only.yaml")
    assert run.trainer.callback_metrics["val_exact_match"] == 100


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_every_config_trains_a_step(config, monkeypatch):
    base = [ROOT / "configs/wmt14.yaml"] if config.stem == "multi_gpu" else []
    files = [str(path) for path in [*base, config]]
    words = [word for name in files for word in ("--config", name)]
    flags = []
    if "hf://" in Path(files[0]).read_text():
        write_pairs("local", random_pairs(40, longest=4))
        flags = [f"--data.{split}=local" for split in ("train", "val", "test")]
    Path("data").mkdir()
    for seed, name in enumerate(["train", "val", "test", "pairs", "mono"]):
        pairs = [(f"{de} {name}", f"{en} {name}") for de, en in random_pairs(40, seed, longest=3)]
        lines = [(de, en, f"le {de}", f"{en} je") for de, en in pairs]
        write_pairs(f"data/{name}", lines, ["de", "en", "fr", "cs"])
    small = "--model.width=16 --trainer.accelerator=cpu --trainer.devices=1 --trainer.strategy=auto"
    run = cli(monkeypatch, "fit", *words, *flags, *small.split(), "--trainer.fast_dev_run=true")
    assert run.trainer.global_step == 1
    assert run.model.net.embedding.num_embeddings == run.datamodule.vocab_size
    assert read_config(files, flags)[0].hparams == run.datamodule.hparams


def test_the_command_line_resumes_then_tests_and_predicts_without_the_corpus(monkeypatch):
    write_pairs("train", random_pairs(60))
    write_pairs("test", random_pairs(7, seed=1))
    Path("run.yaml").write_text(
        """
seed_everything: 0
data:
  source_lang: de
  target_lang: en
  train: [{data: train, encoding: utf-8}]
  test: test
  tokenization: {vocab_size: 330}
  batching: {max_tokens: 160, tokens_per_update: 236}
model: {width: 16}
trainer:
  max_epochs: 2
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {dirpath: saved, filename: "{step}", every_n_train_steps: 1, save_top_k: -1}
"""
    )
    whole = cli(monkeypatch, "fit", "--config=run.yaml").model.state_dict()
    saved = "--config=lightning_logs/version_0/config.yaml"
    rest = cli(monkeypatch, "fit", saved, "--ckpt_path=saved/step=2.ckpt").model.state_dict()
    assert all(torch.equal(whole[name], rest[name]) for name in whole)
    assert read_config([saved.partition("=")[2]], [])[0].hparams.batching["max_tokens"] == 160

    shutil.rmtree("cache")
    Path("train.de").unlink()
    last = "--ckpt_path=saved/step=6.ckpt"
    assert "test_bleu" in cli(monkeypatch, "test", saved, last).trainer.callback_metrics
    cli(monkeypatch, "predict", saved, last, "--data.predict=test.de")
    translated = Path("outputs/predict.de-en.txt").read_bytes()
    assert translated == Path("outputs/test.de-en.txt").read_bytes()
    assert translated.count(b"\n") == 7


def test_mixed_precision_with_clipping(monkeypatch):
    words = "--trainer.precision=bf16-mixed --trainer.gradient_clip_val=1 --trainer.fast_dev_run=2"
    config = ROOT / "configs/numbers.yaml"
    run = cli(monkeypatch, "fit", "--config", config, "--model.width=16", *words.split())
    assert run.trainer.global_step == 2
