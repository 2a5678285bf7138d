import gzip
import random

import numpy as np
import pytest

from seqdm import SeqdmError, ToyArithmeticDataModule
from seqdm.quality.alignment import survey
from tests.support import (
    dropped_lines,
    make_module,
    module_of,
    random_pairs,
    served,
    train_report,
)

PAIRS = [(source, f"{target}.") for source, target in random_pairs(1500, longest=20)]
TRIALS, LAGS = 100, (1, 2, 3, -1, -2, -3)
# The survey goes by sizes in bytes, so a vocabulary that takes no time to train will do.
BYTES = {
    "tokenization": {"vocab_size": 259, "sample_bytes": 100_000, "keep_marks": True},
    "filters": {"max_length": 9999},
}
CORPORA = {
    "multi30k/train": ("de", "en"),
    "opennmt10k/train": ("en", "de"),
    "ntrex/news": ("eng", "jpn", "arb", "hin"),
}


def shifted(items, start, stop, lag):
    """As when lines are lost at one place and added at another."""
    return [*items[:start], *np.roll(np.array(items[start:stop], object), lag), *items[stop:]]


def with_targets(targets):
    return [(source, target) for (source, _), target in zip(PAIRS, targets, strict=True)]


def found(module, kind):
    return [item for item in module.report()["findings"] if item["kind"] == kind]


@pytest.mark.parametrize("tokenization", [{}, {"kind": "word"}, {"source_prefix": "do this: "}])
@pytest.mark.parametrize(("start", "stop", "lag"), [(400, 440, 1), (0, 90, -2), (1400, 1500, 3)])
def test_a_shift_is_reported_with_its_lines_and_can_be_dropped(start, stop, lag, tokenization):
    pairs = with_targets(shifted([target for _, target in PAIRS], start, stop, lag))
    module = module_of(pairs, tokenization=tokenization, filters={"drop_misaligned": False})
    with pytest.warns(UserWarning, match=rf"train\.en, lines \d+ to \d+: .*\(lag {lag}\)"):
        module.prepare_data()
    [shift] = module.report()["findings"]
    first, last = shift["first_line"], shift["last_line"]
    assert (shift["kind"], shift["corpus"], shift["lag"]) == ("line_shift", "de-en", lag)
    assert abs(first - 1 - start) <= 4 and abs(last - stop) <= 4
    assert all(
        pairs[one["line"] - 1] == (one["source"], one["target"]) for one in shift["examples"]
    )

    module = make_module(tokenization=tokenization, filters={"drop_misaligned": True})
    assert set(served(module)) == set(range(1500)) - set(range(first - 1, last))
    assert dropped_lines(module) == {"misaligned": list(range(first, first + 5))}
    assert not module.report()["findings"][0]["serious"]


def test_a_shift_over_several_blocks_is_one_finding(monkeypatch):
    monkeypatch.setattr("seqdm.encode.store.BLOCK_PAIRS", 400)
    pairs = with_targets(shifted([target for _, target in PAIRS], 300, 1300, 1))
    [shift] = found(module_of(pairs), "line_shift")
    assert abs(shift["first_line"] - 301) <= 4 and abs(shift["last_line"] - 1300) <= 4


def test_files_that_are_not_parallel_in_whole_or_in_part():
    targets = [target for _, target in PAIRS]
    options = {"filters": {"drop_misaligned": True}}
    module = module_of(with_targets(random.Random(0).sample(targets, 1500)), **options)
    [whole] = found(module, "not_parallel")
    assert (whole["first_line"], whole["last_line"], whole["serious"]) == (1, 1500, True)
    assert train_report(module)["kept"] == 1500
    module = module_of(with_targets(shifted(targets, 500, 620, 9)), **options)
    [part] = module.report()["findings"]
    assert abs(part["first_line"] - 501) <= 10 and abs(part["last_line"] - 620) <= 10
    assert train_report(module)["dropped"]["misaligned"]["count"] >= 100


@pytest.mark.parametrize(
    "pairs",
    [
        sorted(PAIRS, key=lambda pair: len(pair[0])),
        PAIRS[:700] + [(source, target * 3) for source, target in PAIRS[700:]],
        [pair if at % 3 else ("", pair[1]) for at, pair in enumerate(PAIRS)],
    ],
    ids=["sorted", "two ratios", "empty lines"],
)
@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_parallel_text_of_odd_shapes_is_left_alone(pairs):
    assert module_of(pairs).report()["findings"] == []


def test_the_toy_tasks_have_no_serious_finding():
    words = make_module("builtin://number_words", val="builtin://number_words")
    for module in (words, *(ToyArithmeticDataModule(digits=n, repeat=2) for n in (1, 2, 3, 5))):
        assert [item for item in module.report()["findings"] if item["serious"]] == []


@pytest.mark.parametrize("prefix", CORPORA)
@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_seeded_shifts_in_public_corpora(prefix, public_data):
    def lengths(lang):
        [path] = public_data.glob(f"{prefix}.{lang}*")
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return np.array([len(line.rstrip(b"\r")) for line in data.split(b"\n")[:-1]])

    (first, *others), generator = CORPORA[prefix], random.Random(0)
    for lang in others:
        langs = {"source_lang": first, "target_lang": lang}
        module = make_module(public_data / prefix, **langs, **BYTES)
        assert not found(module, "line_shift") + found(module, "not_parallel")
        source, target, hits = lengths(first), lengths(lang), 0
        for _ in range(TRIALS):
            size, lag = generator.choice([30, generator.randint(30, 200)]), generator.choice(LAGS)
            start, moved = generator.randrange(len(source) - size), target.copy()
            moved[start : start + size] = np.roll(moved[start : start + size], lag)
            match survey([(source, moved)], len(source)).stretches:
                case [(a, b, theirs)] if theirs == lag:
                    hits += abs(a - start) <= 10 and abs(b - start - size) <= 10
        assert hits >= 0.95 * TRIALS


def test_no_language_of_ntrex_raises_a_false_alarm_as_it_is_or_sorted(public_data):
    paths = sorted(public_data.glob("ntrex100/news.*.gz"))
    lines = {
        path.name.split(".")[1]: gzip.decompress(path.read_bytes()).decode().split("\n")[:1997]
        for path in paths
    }
    sizes = {lang: np.array([len(one.encode()) for one in texts]) for lang, texts in lines.items()}
    english = sizes.pop("eng")
    for lang, own in sizes.items():
        characters = [list(map(len, lines[one])) for one in ("eng", lang)]
        for key in (*characters, -english, english + own):
            order = np.argsort(key, kind="stable")
            assert not survey([(english[order], own[order])], 1997).stretches, lang
    train = [{"data": public_data / "ntrex100/news", "target_lang": lang} for lang in sizes]
    untagged = {"corpus_defaults": {"expected_findings": ["untold_language"]}}
    findings = make_module(train, source_lang="eng", **untagged, **BYTES).report()["findings"]
    assert not [finding["message"] for finding in findings if finding["serious"]]


@pytest.mark.parametrize("lag", [4, -7, 100])
def test_a_whole_corpus_that_is_far_out_of_step_stops(lag):
    module = module_of(with_targets(shifted([target for _, target in PAIRS], 0, 1500, lag)))
    with pytest.raises(SeqdmError, match=rf"lines 1 to 1500: .*\(lag {lag}\)"):
        module.loader()
