"""Monolingual text beside pairs, with spans hidden for an encoder-decoder model."""

import json
import random
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from lightning.pytorch import Trainer
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence

from seqdm import Corpus, Evaluator, SeqdmError, TranslationDataModule
from seqdm.cli import main
from tests.harness import QUIET
from tests.reference.hiding import restored
from tests.support import make_module, random_pairs, rows_of, write_pairs
from train_toy import Translator

T5 = "google-t5/t5-small"
ROOMY = {"vocab_size": 430}


def denoised(kind="bart", **options):
    write_pairs("train", random_pairs(60, longest=20))
    return Corpus("train.en", lang="en", denoise=kind, **options)


def news(public_data, kind, **options):
    return Corpus(str(public_data / "ntrex/news.eng"), lang="en", denoise=kind, **options)


def in_epoch(module, epoch, split="train"):
    loader = module.loader(split)
    loader.set_epoch(epoch)
    rows = rows_of(loader)
    module.teardown()
    return rows


def ids_of(module, tokens):
    module.save_tokenizer("saved")
    return list(map(Tokenizer.from_file("saved/tokenizer.json").token_to_id, tokens))


@pytest.mark.parametrize(("share", "wanted"), [(None, 0.15), (0.05, 0.05), (0.5, 0.5)])
def test_t5_rows_give_the_text_back_and_hide_their_share(share, wanted, public_data):
    corpus = news(public_data, "t5", denoise_share=share)
    module = TranslationDataModule(train=corpus, tokenization={"vocab_size": 4000})
    sentinels = ids_of(module, [f"<extra_id_{at}>" for at in range(100)])
    rows = [(source[1:-1], labels[:-1]) for source, _, labels in rows_of(module.loader())]
    texts = [restored(*row, sentinels) for row in rows]
    assert module.decode(texts) == Path(corpus.data).read_text("utf-8").splitlines()
    hidden = sum(one not in sentinels for _, target in rows for one in target)
    assert hidden / sum(map(len, texts)) == pytest.approx(wanted, abs=0.02)


def test_bart_rows_hide_their_share_in_spans_of_three(public_data):
    module = TranslationDataModule(
        train=news(public_data, "bart"), tokenization={"vocab_size": 4000}
    )
    [mask] = ids_of(module, ["<mask>"])
    rows = [(source[1:-1], labels[:-1]) for source, _, labels in rows_of(module.loader())]
    spans = sum(source.count(mask) for source, _ in rows)
    hidden = sum(len(target) - len(source) for source, target in rows) + spans
    assert hidden / sum(len(target) for _, target in rows) == pytest.approx(0.3, abs=0.02)
    assert hidden / spans == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_the_noise_depends_on_seed_epoch_and_line_alone(kind):
    def module(**options):
        return make_module(denoised(kind), val=denoised(kind), tokenization=ROOMY, **options)

    first = in_epoch(module(), 1)
    otherwise = {"batching": {"max_tokens": 300, "shuffle": False}, "loading": {"num_workers": 2}}
    assert in_epoch(module(**otherwise), 1) == first
    assert in_epoch(module(), 2) != first != in_epoch(module(seed=1), 1)
    assert in_epoch(module(), 0, "val") == in_epoch(module(**otherwise), 3, "val")


def by_the_paper(ids, sentinels, draw):
    """A span of three tokens on average for every twenty, put anywhere."""
    hidden = max(1, round(0.15 * len(ids)))
    spans = max(1, round(hidden / 3))
    cuts = [0, *sorted(draw.sample(range(1, hidden), spans - 1)), hidden]
    gaps = sorted(draw.sample(range(len(ids) - hidden + 1), spans))
    source, target, done = [], [], 0
    for at, gap in enumerate(gaps):
        start, stop = gap + cuts[at], gap + cuts[at + 1]
        source += [*ids[done:start], sentinels[at]]
        target += [sentinels[at], *ids[start:stop]]
        done = stop
    return source + ids[done:], [*target, sentinels[spans]]


def test_t5_small_finds_the_rows_as_easy_as_the_papers(public_data):
    transformers = pytest.importorskip("transformers")
    lines = (public_data / "ntrex/news.eng").read_text("utf-8").splitlines()
    Path("news.en").write_text("\n".join(lines[::16]), "utf-8")
    corpus = Corpus("news.en", lang="en", denoise="t5")
    module = TranslationDataModule(train=corpus, tokenization={"pretrained": T5})
    sentinels = ids_of(module, [f"<extra_id_{at}>" for at in range(100)])
    model = transformers.T5ForConditionalGeneration.from_pretrained(T5).eval()

    @torch.no_grad()
    def loss(rows):
        rows, total = sorted(rows, key=lambda row: len(row[0])), 0
        for start in range(0, len(rows), 16):
            source, labels = (
                pad_sequence([torch.tensor([*ids, module.eos_id]) for ids in side], True, -100)
                for side in zip(*rows[start : start + 16], strict=True)
            )
            mean = model(source.clamp(min=0), source >= 0, labels=labels).loss
            total += mean.item() * (labels >= 0).sum().item()
        return total / sum(len(target) + 1 for _, target in rows)

    draw = random.Random(0)
    ours = [(source[:-1], labels[:-1]) for source, _, labels in rows_of(module.loader())]
    papers = [by_the_paper(restored(*row, sentinels), sentinels, draw) for row in ours]
    # Each source gets the spans of the next row, which mostly has as many of them.
    ours.sort(key=lambda row: row[1][-1])
    shuffled = [(source, target) for (source, _), (_, target) in pairwise(ours)]
    print(losses := [loss(rows) for rows in (ours, papers, shuffled)])
    assert losses[0] == pytest.approx(losses[1], rel=0.07)
    assert losses[0] < 0.7 * losses[2]


@pytest.mark.parametrize(("kind", "pretrained"), [("bart", T5), ("t5", "facebook/bart-large-cnn")])
def test_a_pretrained_tokenizer_without_the_tokens_is_refused(kind, pretrained, public_data):
    with pytest.raises(SeqdmError, match="add_tokens"):
        make_module(denoised(kind), tokenization={"pretrained": pretrained}).setup()


@pytest.mark.parametrize(
    ("split", "fields", "layout", "message"),
    [
        ("train", {"lang": "en"}, "encoder_decoder", "denoise"),
        ("train", {"lang": "en", "denoise": "bart"}, "decoder_only", "denoise"),
        ("train", {"denoise": "bart"}, "encoder_decoder", "lang"),
        ("train", {"lang": "en", "prompt": "{source}"}, "decoder_only", "remove `prompt`"),
        ("predict", {"lang": "en", "denoise": "bart"}, "encoder_decoder", "predict"),
    ],
)
def test_what_has_no_meaning_is_refused(split, fields, layout, message):
    denoised()
    with pytest.raises(SeqdmError, match=message):
        splits = {"train": "train", split: ["train", Corpus("train.en", **fields)]}
        make_module(**splits, batching={"layout": layout}).loader(split)


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
def test_a_mix_is_inspected_shown_trained_and_scored(layout, capsys):
    write_pairs("train", random_pairs(60))
    write_pairs("val", random_pairs(8, seed=1))
    kinds = [None] if layout == "decoder_only" else ["bart", "t5"]
    train, val = (
        [split, *({"data": f"{split}.en", "lang": "en", "denoise": kind} for kind in kinds)]
        for split in ("train", "val")
    )
    data = {"source_lang": "de", "target_lang": "en", "train": train, "val": val}
    data |= {"tokenization": ROOMY, "batching": {"layout": layout}}
    Path("c.yaml").write_text(json.dumps({"data": data}))
    main(["inspect", "--config", "c.yaml", "--html", "page.html"])
    main(["show", "--config", "c.yaml", "--update", "0"])
    assert "train.en, line" in capsys.readouterr().out

    module, evaluator = TranslationDataModule(**data), Evaluator()
    model = Translator(module.vocab_size, module.eos_id, 16, 2, int(layout != "decoder_only"), 1)
    Trainer(max_epochs=1, callbacks=[evaluator], **QUIET).fit(model, module)
    assert evaluator.scores["val_loss"] == pytest.approx(evaluator.scores["val_loss/de-en"])
    assert 0 < evaluator.scores["val_loss/en"] < 10


@pytest.mark.parametrize(
    "columns", [{"source": ["Haus"], "target": ["house"]}, {"text": ["house"], "lang": ["en"]}]
)
def test_a_table_never_gives_another_languages_column(columns):
    with pytest.raises(SeqdmError, match=r"no column 'de'|is read as de"):
        make_module(Corpus(pa.table(columns), lang="de", denoise="bart")).setup()


def test_the_pairs_columns_do_not_reach_monolingual_text():
    table = pa.table({"de": ["Haus"], "en": ["house"], "score": [0.5]})
    defaults = {"source_column": "de", "target_column": "en", "extra_columns": ["score"]}
    module = make_module(
        [Corpus(table, lang="de", denoise="bart"), table], corpus_defaults=defaults
    )
    [batch] = module.loader()
    assert module.decode(batch.labels) == ["Haus", "house"]
    assert batch.extras["score"].nan_to_num(-1).tolist() == [-1, 0.5]


def test_factors_in_only_some_corpora_are_refused():
    with pytest.raises(SeqdmError, match="the same factors"):
        make_module([Corpus("train", source_factors=["train.de"]), denoised()])
