from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqdm import Corpus, SeqdmError, TranslationDataModule
from seqdm.cli import main
from tests.harness import fit
from tests.support import (
    make_module,
    module_of,
    random_pairs,
    rows_of,
    served,
    train_pieces,
    write_pairs,
)

PAIRS = random_pairs(200)
pytestmark = pytest.mark.filterwarnings("ignore:An epoch's", "ignore:.*decoder_start_id")


def lengthen(source, target, rng):
    return source + " kan" * rng.randrange(4), target + " LOST" * rng.randrange(4)


def in_epoch(module, epoch):
    loader = module.loader()
    loader.set_epoch(epoch)
    return rows_of(loader)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "sentencepiece", "google-t5/t5-small"])
def test_dropout_splits_subwords_afresh_each_epoch_and_keeps_the_text(kind):
    train_pieces("own.model", [text for pair in PAIRS for text in pair], 90)
    pretrained = {"sentencepiece": "own.model"}.get(kind, kind)
    options = {"kind": kind} if kind in ("bpe", "unigram") else {"pretrained": pretrained}
    plain = module_of(PAIRS, tokenization=options)
    module = make_module(val="train", tokenization=options, augmentation={"subword_dropout": 0.3})
    assert served(module) == served(plain)
    first, second, before = in_epoch(module, 0), in_epoch(module, 1), rows_of(plain.loader())
    assert first == in_epoch(module, 0)
    assert np.mean([a != b for a, b in zip(first, second, strict=True)]) > 0.7
    growth = sum(len(row[2]) for row in first) / sum(len(row[2]) for row in before)
    assert growth == pytest.approx(module.report()["plan"]["growth"], abs=0.03) and growth > 1.1
    assert rows_of(module.loader("val")) == before


def test_the_rate_of_dropout_is_the_chance_of_each_split():
    module = module_of([("ab", "x")] * 4000, augmentation={"subword_dropout": 0.2})
    assert np.mean([len(row[0]) == 4 for row in in_epoch(module, 0)]) == pytest.approx(
        0.2, abs=0.02
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("upper_case", [("STRASSE IST'S.", "THE ROAD!"), ("猫です。", "a cat.")]),
        ("lower_case", [("straße ist's.", "the road!"), ("猫です。", "a cat.")]),
        ("title_case", [("Straße Ist's.", "The ROAD!"), ("猫です。", "a cat.")]),
        ("drop_end_punctuation", [("Straße ist's.", "the ROAD!"), ("猫です", "a cat")]),
    ],
)
def test_casing_and_punctuation_change_both_sides_or_neither(name, expected):
    pairs = [("Straße ist's.", "the ROAD!"), ("猫です。", "a cat."), ("1.", "2")]
    assert list(served(module_of(pairs, augmentation={name: 1})).values()) == [*expected, pairs[2]]


def test_rates_are_shares_of_pairs_and_typos_touch_only_the_source():
    pairs = random_pairs(2000)
    found = served(module_of(pairs, augmentation={"typos": 0.3}))
    assert [target for _, target in found.values()] == [target for _, target in pairs]
    changed = [found[at][0] != source for at, (source, _) in enumerate(pairs)]
    assert np.mean(changed) == pytest.approx(0.3, abs=0.03)
    assert all(abs(len(found[at][0]) - len(pair[0])) <= 1 for at, pair in enumerate(pairs))
    found = served(make_module(augmentation={"upper_case": 0.1, "title_case": 0.2}))
    cases = Counter((source.isupper(), source[0].isupper()) for source, _ in found.values())
    assert [cases[True, True], cases[False, True]] == pytest.approx([200, 400], abs=50)


def test_a_trained_tokenizer_learns_the_casing_that_it_will_meet():
    pairs = [(source, source[::-1]) for source, _ in PAIRS]
    capitals = [source.upper() for source, _ in PAIRS]
    plain, cased = (
        module_of(pairs, tokenization={}, augmentation={"upper_case": rate}) for rate in (0, 0.1)
    )
    assert sum(map(len, cased.encode(capitals))) < sum(map(len, plain.encode(capitals))) / 2


@pytest.mark.parametrize("framing", ["prefix", "prompt"])
def test_prompts_tags_and_exempt_corpora_are_never_touched(framing):
    prompt = {"prompt": "kan lost: {source} mixo"} if framing == "prompt" else {}
    options = {} if prompt else {"source_prefix": "kan lost: ", "source_suffix": " mixo"}
    write_pairs("train", PAIRS)
    corpora = [Corpus("train", tag="<t>", augment=on, **prompt) for on in (True, False)]
    everything = {"subword_dropout": 1, "upper_case": 1, "typos": 1}
    module = make_module(corpora, tokenization=options, augmentation=everything)
    start, end = module.encode(["kan lost:", " mixo"])
    for batch in module.loader():
        for row, owner in enumerate(batch.corpus_ids.tolist()):
            ids = batch.source_ids[row, : batch.source_lengths[row]].tolist()
            assert ids[: 2 + len(start)] == [0, 3, *start] and ids[-1 - len(end) :] == [*end, 1]
            [text] = module.decode([ids[2 + len(start) : -1 - len(end)]])
            assert text == " " + PAIRS[batch.indices[row]][0] if owner else text.isupper()


@settings(max_examples=30)
@given(
    window=st.sampled_from([40, 1000]),
    tokens=st.none() | st.integers(100, 600),
    ranks=st.integers(1, 3),
    options=st.sampled_from(
        [{}, {"bucket_width": 16}, {"layout": "decoder_only"}, {"shuffle": False}, {"max_pairs": 3}]
    ),
)
def test_budget_coverage_scale_and_resume_hold_across_windows(
    window, tokens, ranks, options, monkeypatch
):
    monkeypatch.setattr("seqdm.plan.windows.WINDOW_PAIRS", window)
    batching = {"max_tokens": 150, "tokens_per_update": tokens, **options}
    augmentation = {"subword_dropout": 0.3, "transform": lengthen}
    module = module_of(PAIRS, batching=batching, augmentation=augmentation)
    loaders = [module.loader(rank=rank, world_size=ranks) for rank in range(ranks)]
    seen, states, labels = [], [], []
    for hands in zip(*(loader.updates() for loader in loaders), strict=True):
        batches = [batch for hand in hands for batch in hand]
        scale = len(batches) / sum(batch.num_labels for batch in batches)
        for batch in batches:
            assert len(batch) * max(batch.source_ids.size(1), batch.labels.size(1)) <= 150
            assert batch.loss_scale == pytest.approx(scale)
            seen += batch.indices[batch.indices >= 0].tolist()
        states.append(loaders[0].state_dict())
        labels += [batch.labels.tolist() for batch in hands[0]]
    assert sorted(seen) == list(range(200)) and len(labels) == len(loaders[0])
    loaders[0].load_state_dict(states[(done := len(states) // 2) - 1])
    rest = [batch.labels.tolist() for batch in loaders[0]]
    assert rest == labels[done * loaders[0].accumulation :]


def test_a_pair_is_changed_alike_under_any_batching():
    options = {"augmentation": {"subword_dropout": 0.2, "typos": 0.5, "transform": lengthen}}
    wide = in_epoch(module_of(PAIRS, **options), 3)
    assert wide == in_epoch(make_module(batching={"max_tokens": 200}, **options), 3)
    assert wide != in_epoch(make_module(seed=1, **options), 3)


def test_a_pair_that_outgrows_a_limit_is_served_plain_and_counted():
    def sometimes_huge(source, target, rng):
        return (source + " kan" * 99, target) if source == PAIRS[7][0] else (source, target + "!")

    for limit in ({"filters": {"max_length": 60}}, {"batching": {"max_tokens": 90}}):
        module = module_of(PAIRS, augmentation={"transform": sometimes_huge}, **limit)
        found = served(module)
        assert [at for at, pair in enumerate(PAIRS) if found[at] == pair] == [7]
        assert module.report()["plan"]["served_plain"] == 1
    small = {"max_tokens": 90, "plan_tokens": 400, "tokens_per_update": 500}
    with pytest.warns(UserWarning, match="fit plan_tokens and not max_tokens"):
        assert (
            served(make_module(augmentation={"transform": sometimes_huge}, batching=small)) == found
        )


def test_an_epoch_that_grows_beyond_its_sample_still_fits():
    words = []
    module = module_of(
        PAIRS,
        batching={"max_tokens": 200},
        augmentation={"transform": lambda a, b, _: (" ".join([a, *words]), b)},
    )
    loader, words[:] = module.loader(), ["kan"] * 9
    batches = list(loader)
    assert len(batches) == len(loader) and sum(map(len, batches)) == 200
    assert max(batch.source_ids.numel() for batch in batches) <= 200
    assert 0 < module.report()["plan"]["served_plain"] < 200


@pytest.mark.parametrize("result", [lambda: 1 / 0, lambda: "ab", lambda: ("a", None)])
def test_a_failing_transform_names_the_line(result):
    def transform(source, target, rng):
        return result() if source == PAIRS[41][0] else (source, target)

    with pytest.raises(SeqdmError, match=r"transform fails on train\.de \| train\.en, line 42"):
        served(module_of(PAIRS, augmentation={"transform": transform}))


@pytest.mark.parametrize("transform", [lengthen, lambda source, target, _: (source, target)])
def test_checkpoints_hold_no_function_and_notice_another_augmentation(transform):
    write_pairs("train", PAIRS)
    data = {
        "augmentation": {"transform": transform},
        "filters": {"keep": lambda table: [True] * len(table)},
    }
    fit("run", data, trainer={"max_steps": 1}).save_checkpoint("saved.ckpt")
    path = torch.load("saved.ckpt", weights_only=True)["datamodule_hyper_parameters"][
        "augmentation"
    ]["transform"]
    assert path == (f"{__name__}.lengthen" if transform is lengthen else None)
    assert TranslationDataModule.load_from_checkpoint("saved.ckpt").vocab_size
    with pytest.raises(SeqdmError, match=r"augmentation\.typos is None in the checkpoint"):
        fit("rest", data | {"augmentation": {"typos": 0.1}}, resume="saved.ckpt")


def test_show_prints_any_epoch_and_writes_nothing_for_it(capsys):
    write_pairs("train", PAIRS)
    words = "show --source_lang de --target_lang en --train train"
    words += f" --augmentation.transform {__name__}.lengthen"
    shown, files = [], []
    for epoch in (0, 7, 7):
        assert main([*words.split(), "--augmentation.upper_case=1", f"--epoch={epoch}"]) == 0
        shown.append(capsys.readouterr().out)
        files.append(sorted(Path("cache").rglob("*")))
    assert shown[0] != shown[1] == shown[2] and " KAN<eos>" in shown[1]
    assert files[0] == files[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augmentation": {"typos": 2}}, "from 0 to 1"),
        ({"augmentation": {"upper_case": 0.6, "lower_case": 0.6}}, "add up to at most 1"),
        ({"augmentation": {"transform": "absent.name"}}, "Cannot import transform"),
        ({"augmentation": {"subword_dropout": 0.1}, "tokenization": {"kind": "word"}}, "BPE or"),
        (
            {
                "augmentation": {"typos": 1},
                "train": {"data": "train", "source_factors": ["train.de"]},
            },
            "factors",
        ),
    ],
)
def test_mistakes_are_named(options, message):
    write_pairs("train", PAIRS)
    with pytest.raises(SeqdmError, match=message):
        served(make_module(**options))


def test_multi30k_stays_dense(public_data, public_cache):
    options = {
        "tokenization": {"vocab_size": 8000},
        "batching": {"max_tokens": 2048},
        "cache_dir": public_cache,
    }
    augmentation = {"subword_dropout": 0.1, "upper_case": 0.1}
    plan = make_module(
        public_data / "multi30k/train", augmentation=augmentation, **options
    ).report()["plan"]
    assert plan["padding"] <= 0.07 and plan["budget_fill"] >= 0.85 and not plan["served_plain"]


@pytest.mark.parametrize("blank", ["", "  "])
@pytest.mark.parametrize(
    "options",
    [
        {"tokenization": {"source_prefix": "kan: "}},
        {"corpus_defaults": {"prompt": "[{source}] "}, "batching": {"layout": "decoder_only"}},
    ],
)
def test_a_pair_that_a_transform_empties_is_served_plain(blank, options):
    plain = rows_of(module_of(PAIRS, **options).loader())
    for transform in (lambda a, b, _: (blank, b), lambda a, b, _: (a, blank)):
        module = make_module(augmentation={"transform": transform}, **options)
        assert rows_of(module.loader()) == plain
        assert module.report()["plan"]["served_plain"] == len(PAIRS)


@pytest.mark.filterwarnings("ignore:.*spell out a special token")
@pytest.mark.parametrize("noise", [{}, {"upper_case": 1}, {"subword_dropout": 1}])
def test_a_special_token_counts_only_where_a_transform_adds_it(noise):
    def transform(source, target, _):
        return f"<mask>{source}<mask>", target

    augmentation = {"transform": transform, **noise}
    pairs = [("a", "b"), ("a <mask> c\uf8f3", "b"), ("a", "b <mask>")]
    module = module_of(
        pairs, tokenization={"special_tokens": ["<mask>"]}, augmentation=augmentation
    )
    for (source, _, labels), pair in zip(rows_of(module.loader()), pairs, strict=True):
        assert (source[:2], source[-2:]) == ([0, 3], [3, 1]) and 3 not in source[2:-2] + labels
        assert module.decode([source, labels]) == [
            text.upper().replace("<MASK>", "<mask>") if "upper_case" in noise else text
            for text in pair
        ]
