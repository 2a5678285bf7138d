import json
import logging
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from torchmetrics.text import CHRFScore, WordErrorRate

from seqdm import Corpus, Evaluator, Scorer, SeqdmError
from tests.harness import QUIET, Model
from tests.processes import on_ranks
from tests.support import (
    INPUTS,
    make_module,
    module_of,
    random_pairs,
    read_json,
    run_python,
    write_pairs,
)

PAIRS = random_pairs(30)
METRICS = ["bleu", "chrf++", "ter"]
CASES = {"en": ["val.en"], "zh": ["val.zh"], "two": ["val.en", "other.en"]}


def scored(module, outputs, **options):
    loader = module.loader("val")
    scorer = Scorer(loader, **options)
    for batch in loader:
        scorer.add(batch, outputs(batch))
    return scorer.compute()


def score_cases(folder):
    if folder == "two-ranks":
        dist.init_process_group("gloo")
    for name, (target, *others) in CASES.items():
        lines = Path(f"{name}.hyp").read_text("utf-8").splitlines()
        corpus = Corpus("val", name=name, target_lang=target[-2:], references=others or None)
        module = make_module("val", val=corpus, batching={"max_pairs": 4})
        metrics = [*METRICS, WordErrorRate()] if name == "en" else METRICS
        scored(module, partial(picked, lines), output_dir=folder, metrics=metrics)


def picked(lines, batch):
    return [lines[at] for at in batch.indices]


def test_scores_and_signatures_are_the_sacrebleu_commands_on_1_and_2_ranks():
    chinese = (INPUTS / "cjk.zh").read_text("utf-8").splitlines()
    rows = [(*pair, chinese[at % 2][at % 5 :]) for at, pair in enumerate(PAIRS)]
    write_pairs("val", rows, ("de", "en", "zh"))
    write_pairs("other", [(source, f"{source} {target}") for source, target in PAIRS])
    for name in CASES:
        wrong = [row[2][:-4] + "猫" if name == "zh" else f"{row[0][:7]} {row[1]}" for row in rows]
        Path(f"{name}.hyp").write_text("\n".join(wrong) + "\n", "utf-8")
    score_cases("one-rank")
    on_ranks(2, score_cases, "two-ranks")
    for name, references in CASES.items():
        words = f"-i one-rank/val.{name}.txt -l de-{references[0][-2:]} -m bleu chrf ter"
        printed = run_python(
            "-m", "sacrebleu", *references, *words.split(), "--chrf-word-order=2", "-w=8"
        )
        ours = read_json(f"one-rank/val.{name}.scores.json")
        assert ours == read_json(f"two-ranks/val.{name}.scores.json")
        for metric, theirs in zip(METRICS, json.loads(printed), strict=True):
            assert 0 < theirs["score"] < 100 or (name, metric) == ("zh", "ter")
            assert ours["scores"][metric] == pytest.approx(theirs["score"], abs=1e-7)
            assert ours["signatures"][metric] == theirs["signature"]


def test_each_corpus_gets_its_languages_tokenizer(caplog):
    corpora = [
        Corpus(INPUTS / "cjk", source_lang=a, target_lang=b)
        for a, b in (("en", "zh"), ("zh", "en"))
    ]
    model, evaluator = Model(), Evaluator(metrics=["bleu"])
    model.test_step = lambda batch, batch_idx, dataloader_idx: batch.labels
    with caplog.at_level(logging.INFO, "seqdm"):
        Trainer(callbacks=[evaluator], **QUIET).test(
            model, make_module(corpora, test=corpora), verbose=False
        )
    assert list(evaluator.scores.values()) == pytest.approx([100, 100, 100])
    assert "tok:zh" in evaluator.signatures["test_bleu/en-zh"]
    assert evaluator.signatures["test_bleu/zh-en"] not in caplog.text


def test_a_missing_bleu_tokenizer_is_met_before_training(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(SeqdmError, match="ja-mecab cannot be loaded"):
        Evaluator(bleu_tokenizer="ja-mecab")
    data = write_pairs("t", [("a", "猫が好きです")], ("de", "ja"))
    with pytest.warns(UserWarning, match="counts characters"):
        scores = scored(make_module(data, val=data, target_lang="ja"), lambda batch: batch.labels)
    assert scores["bleu"] == pytest.approx(100)


def length(outputs, references):
    return sum(map(len, outputs)) / sum(map(len, references))


def test_objects_and_functions_are_metrics_by_name():
    module, outputs = module_of(PAIRS, val="train"), lambda batch: batch.labels
    options = {"postprocess": lambda text: text * 2}
    targets = [target for _, target in PAIRS]
    expected = float(CHRFScore()([text * 2 for text in targets], targets))
    scores = scored(module, outputs, metrics=[CHRFScore(), length, "exact_match"], **options)
    assert scores == {"CHRFScore": pytest.approx(expected), "length": 2, "exact_match": 0}
    named = {"own": f"{__name__}.length", "parts": lambda *_: {"a": 1}}
    assert scored(module, outputs, metrics=named) == {"own": 1, "parts_a": 1}
    with pytest.raises(SeqdmError, match="Two metrics are named CHRFScore"):
        Evaluator(metrics=[CHRFScore(), CHRFScore()])


def test_references_may_be_columns():
    Path("val.tsv").write_text("de\ten\talt\na\tx\ty\nb\tx\tz\n")
    module = module_of(PAIRS, val=Corpus("val.tsv", references=["en", "alt"]))
    metrics = {"exact": "exact_match", "count": lambda _, references: len(references[0])}
    assert scored(module, lambda batch: ["y", "y"], metrics=metrics) == {"exact": 50, "count": 2}


@pytest.mark.parametrize("prompt", [None, "German: {source}\nEnglish: "])
@pytest.mark.parametrize("form", ["answer", "generate", "text"])
def test_a_causal_models_output_may_hold_its_prompt(prompt, form):
    corpus = Corpus(write_pairs("train", PAIRS), prompt=prompt)
    module = make_module(
        corpus, val=corpus, batching={"layout": "decoder_only", "rows_multiple_of": 8}
    )

    def outputs(batch):
        answers = [row[row >= 0] for row in batch.labels]
        padded = torch.nn.utils.rnn.pad_sequence(answers, True, module.pad_id)
        whole = torch.cat([batch.source_ids, padded], dim=1)
        text = module.decode(whole.masked_fill(whole == module.eos_id, module.pad_id))
        return {"answer": padded, "generate": whole, "text": text}[form]

    assert scored(module, outputs) == {"bleu": pytest.approx(100), "exact_match": 100}


def test_a_decoder_that_starts_with_eos_loses_no_text():
    module = module_of(PAIRS, tokenization={"vocab_size": 330, "decoder_start_id": 1})
    [ids] = module.encode(["KAN"])
    assert module.decode([[1, *ids, 1], [1, 1], [1, 2], [1, -100]]) == ["KAN", "", "", ""]


@pytest.mark.parametrize("best", [["a", "b"], [[4, 5], [5, 6]]])
def test_n_best_lists_are_explained(best):
    with pytest.raises(SeqdmError, match="Of an n-best list, give the best"):
        scored(module_of(PAIRS, val="train"), lambda batch: [best] * len(batch))
