"""What the filters do when none is set, and when that stops a run."""

import ast
import re

import pytest
import torch
from lightning.pytorch import Trainer

from seqdm import Corpus, SeqdmError
from tests.harness import QUIET, Model
from tests.quality.test_alignment import shifted
from tests.support import (
    dropped_lines,
    kept,
    make_module,
    module_of,
    random_pairs,
    served,
    train_report,
    write_pairs,
)

PAIRS = [pair for pair in dict.fromkeys(random_pairs(2600, longest=30)) if len(pair[0]) > 30][:2000]
LONG = ("kan " * 1100, "KAN " * 1100)


def counts(module):
    return {reason: drop["count"] for reason, drop in train_report(module)["dropped"].items()}


def with_shift(start, stop):
    targets = shifted([target for _, target in PAIRS], start, stop, -1)
    return [(source, target) for (source, _), target in zip(PAIRS, targets, strict=True)]


def test_a_few_test_pairs_in_train_are_dropped_and_counted(recwarn):
    module = module_of(PAIRS, test=write_pairs("test", PAIRS[:10]))
    assert sorted(served(module)) == list(range(10, 2000))
    assert counts(module) == {"overlap": 10} and not recwarn.list


@pytest.mark.parametrize("filters", [{}, {"drop_overlap": True, "drop_leaks": True}])
def test_a_short_pair_overlaps_in_either_direction(filters):
    pair = ("Wo ist der Bahnhof?", "Where is the station?")
    test = Corpus(write_pairs("test", [pair]), source_lang="en", target_lang="de")
    assert dropped_lines(module_of([pair, *PAIRS[:99]], test=test, filters=filters)) == {
        "overlap": [1]
    }


def test_a_short_stretch_that_is_out_of_step_is_dropped():
    rows = set(range(2000)) - set(served(module_of(with_shift(100, 160))))
    assert set(range(105, 155)) <= rows <= set(range(90, 170))


# For each filter: training pairs and test pairs of which it would take too many, and its message.
TOO_MANY = {
    "overlap": (PAIRS, PAIRS[:101], r"lines 1 to 101: 101 of 2,000 .* also in val or test"),
    "leak": (PAIRS, [(source, "neu") for source, _ in PAIRS[:101]], "101 of 2,000 .* share a sent"),
    "misaligned": (with_shift(99, 2000), [], r"lines \d+ to \d+: .*\(lag -1\).* 1,\d+ of 2,000"),
    "too_long": ([*PAIRS[:18], LONG, LONG], [], "lines 19 to 20: 2 of 20 .* longer than"),
}


@pytest.mark.parametrize("reason", TOO_MANY)
@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_too_many_stop_the_run_and_the_setting_in_the_message_goes_on(reason):
    train, test, message = TOO_MANY[reason]
    splits = {"test": write_pairs("test", test) if test else None}
    module = module_of(train, **splits)
    for start in (module.prepare_data, module.loader, module.train_dataloader, module.setup):
        with pytest.raises(SeqdmError, match=message) as raised:
            start()
    with pytest.raises(SeqdmError, match=message):
        Trainer(max_steps=1, **QUIET).fit(Model(), module)
    assert [finding["stops"] for finding in module.report()["findings"]].count(True) == 1

    name, value = re.search(r"without them, set Filters\((\w+)=(\w+)\)", str(raised.value)).groups()
    module = make_module(**splits, filters={name: ast.literal_eval(value)})
    assert len(kept(module)) == len(train) - counts(module)[reason] < 0.95 * len(train)


def test_val_as_a_training_corpus_stops_and_is_still_reported():
    train = [write_pairs("train", PAIRS[100:]), write_pairs("val", PAIRS[:100])]
    module = make_module(train, val="val")
    assert module.report()["findings"][0]["stops"]
    with pytest.raises(SeqdmError, match=r"val\.de.*100 of 100 pairs.*drop_overlap=False"):
        module.loader()
    with pytest.warns(UserWarning, match="also occur in training"):
        assert len(kept(make_module(train, val="val", filters={"drop_overlap": False}))) == 2000


def test_a_limit_on_the_target_alone_counts_as_set():
    with pytest.warns(UserWarning, match="too_long"):
        assert len(kept(module_of(PAIRS[:100], filters={"max_target_length": 25}))) < 90


def test_a_val_that_is_the_train_works_and_test_is_still_kept_out():
    module = module_of(PAIRS[:100], val="train", test=write_pairs("test", PAIRS[:2]))
    assert sorted(served(module)) == list(range(2, 100))


@pytest.mark.parametrize(
    "options",
    [{"filters": {"drop_overlap": False}}, {"corpus_defaults": {"expected_findings": ["overlap"]}}],
)
@pytest.mark.filterwarnings("ignore:.*also occur")
def test_overlap_that_the_user_wants_is_not_taken_for_leaks(options):
    assert len(kept(module_of(PAIRS[:100], val=write_pairs("val", PAIRS[:50]), **options))) == 100


def test_a_test_split_that_is_out_of_step_stops_training_and_scoring():
    train, test = (
        write_pairs("train", random_pairs(50, 1)),
        write_pairs("test", with_shift(99, 2000)),
    )
    for split in ("train", "test"):
        with pytest.raises(
            SeqdmError, match=r"test\.en, lines.*expected_findings=\['line_shift'\]"
        ):
            make_module(train, test=test).loader(split)
    expected = Corpus(test, expected_findings=["line_shift"])
    assert len(served(make_module(train, test=expected), "test")) == 2000


def test_a_few_pairs_many_times_over_are_not_out_of_step():
    assert len(kept(module_of([("a b c d", "x"), ("a", "x y z w")] * 500))) == 1000


@pytest.mark.parametrize(
    ("batching", "longest"),
    [
        ({}, 1024),
        ({"max_tokens": 500}, 500),
        ({"max_tokens": 500, "rows_multiple_of": 2, "pad_to_multiple_of": 8}, 248),
        ({"max_tokens": 4096, "tokens_per_update": 2000, "plan_tokens": 300}, 300),
        ({"layout": "decoder_only"}, 1024),
        ({"layout": "decoder_only", "max_tokens": 500, "bucket_width": 32}, 500),
    ],
)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_the_limit_is_what_the_model_and_the_budget_take(batching, longest):
    # A row has 3 special tokens if it joins the sides. Otherwise the source has 2.
    words = longest - (3 + 1 if "layout" in batching else 2)
    pairs = [*PAIRS[:40], ("kan " * words, "KAN"), ("kan " * (words + 1), "KAN")]
    module = module_of(pairs, tokenization={"kind": "word"}, batching=batching)
    assert sorted(served(module)) == list(range(41))


def test_a_run_keeps_its_limit_on_a_larger_device():
    write_pairs("train", [*PAIRS[:200], ("kan " * 400, "KAN")])
    loaders = [
        make_module(batching={"max_tokens": budget, "tokens_per_update": 1000}).loader()
        for budget in (300, 1200)
    ]
    loaders[1].load_state_dict(loaders[0].state_dict())
    small, large = (
        [
            sorted(torch.cat([batch.indices for batch in update]).tolist())
            for update in loader.updates()
        ]
        for loader in loaders
    )
    assert small == large and not any(200 in update for update in large)


def test_a_models_positions_bound_a_decoder_only_row():
    options = {
        "tokenization": {"pretrained": "distilbert/distilgpt2"},
        "batching": {"layout": "decoder_only"},
    }
    pairs = [*PAIRS[:40], (" the" * 600, " a" * 600), (" the" * 600, " a" * 300)]
    module = module_of(pairs, filters={"max_length": 1024}, **options)
    assert dropped_lines(module) == {"too_long": [41]}
    with pytest.raises(SeqdmError, match=r"line 41: .* up to 1,2\d\d tokens.* 1,024 positions"):
        make_module(None, test="train", **options).loader("test")


@pytest.mark.filterwarnings("ignore:.*share a sentence")
def test_boilerplate_that_val_has_too_is_no_reason_to_stop():
    stock = "Now please translate it into French as well."
    pairs = [*PAIRS[:50], *((stock, target) for _, target in PAIRS[50:80])]
    assert len(kept(module_of(pairs, val=write_pairs("val", [(stock, "neu")])))) == 80
