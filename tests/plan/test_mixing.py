import re
from collections import Counter

import pytest

from seqdm import Corpus, SeqdmError
from tests.harness import assert_goes_on, run
from tests.support import make_module, random_pairs, write_pairs

AMHARIC = {letter: 0x1200 + letter - ord("a") for letter in range(ord("a"), ord("z") + 1)}


@pytest.fixture(autouse=True)
def corpora():
    write_pairs("real", random_pairs(30))
    write_pairs("back", random_pairs(70, seed=1, longest=30))


def data_with(weight):
    train = [Corpus("real", name="real"), Corpus("back", name="back", weight=weight)]
    return {
        "train": train,
        "batching": {"max_tokens": 200, "tokens_per_update": 300, "epoch_size": 40},
    }


pytestmark = pytest.mark.filterwarnings("ignore:An epoch's")


def test_each_stage_has_its_mix_and_a_corpus_is_used_up_before_it_repeats():
    module = make_module(**data_with({"0": 3, 2: 0, 3: 1}))
    loader, seen = module.loader(), Counter()
    for expected in [30, 30, 0, 20, 20]:
        batches = list(loader)
        pairs = [
            pair
            for batch in batches
            for pair in zip(batch.corpus_ids.tolist(), batch.indices.tolist(), strict=True)
        ]
        assert (len(batches), len(pairs), sum(owner for owner, _ in pairs)) == (
            len(loader),
            40,
            expected,
        )
        seen.update(pairs)
        for owner, size in enumerate((30, 70)):
            times = [seen[owner, index] for index in range(size)]
            assert max(times) - min(times) <= 1
    report = module.report()
    assert report["plan"]["stages"][1] == {"epoch": 2, "pairs": {"real": 40, "back": 0}}
    assert "40 real, 0 back" in str(report)


def test_a_schedule_may_change_in_epochs_that_have_not_begun():
    options = {"trainer": {"max_epochs": 3}}
    first = run("first", data_with({0: 0, 5: 1}), every=1, **options)
    step = len(first["updates"]) // 3 + 1
    path, changed = f"first-saved/step={step}.ckpt", data_with({0: 0, 2: 9})
    assert_goes_on(
        run("rest", changed, resume=path, **options), run("whole", changed, **options), step
    )
    with pytest.raises(SeqdmError, match="stages of the schedule"):
        run("rest", data_with({0: 0, 1: 9}), resume=path, **options)


@pytest.mark.parametrize("weight", [{}, {1: 1}, {0: -1}, {0: 1, 1.5: 1}, {0: "x"}])
def test_a_bad_schedule_is_refused(weight):
    with pytest.raises(SeqdmError, match="from epoch 0 on"):
        Corpus("real", weight=weight)


def test_a_stage_without_any_corpus_is_refused_before_training():
    with pytest.raises(SeqdmError, match="weight 0 from epoch 4 on"):
        make_module(Corpus("real", weight={0: 1, 4: 0})).loader()


def test_a_stage_that_changes_the_size_of_updates_is_announced():
    data = data_with({0: 0, 3: 19})
    with pytest.warns(UserWarning, match=r"tokens_per_update=300\b.*From epoch 3 on") as warned:
        loader = make_module(**data).loader()
    loader.set_epoch(3)
    sizes = [sum(batch.num_labels for batch in update) for update in loader.updates()]
    announced = int(re.search(r"about (\d+)", str(warned[-1].message))[1])
    assert announced == pytest.approx(sum(sizes) / len(sizes), rel=0.15) and announced > 400


def into(lang, count, seed, **options):
    prefix = write_pairs(f"text{seed}", random_pairs(count, seed), ("en", lang))
    return Corpus(prefix, source_lang="en", target_lang=lang, **options)


def tagged(train, **options):
    return make_module(train, corpus_defaults={"tag": "<2{target_lang}>"}, **options)


def quotas(train):
    return tagged(train, batching={"temperature": 5, "epoch_size": 1000}).loader().split.quotas


def test_a_direction_has_the_same_share_as_one_corpus_or_as_eight():
    small = into("sw", 40, 9)
    assert quotas([into("de", 320, 0), small]) == [602, 398]
    assert quotas([*(into("de", 40, seed) for seed in range(8)), small])[-1] == 398


def test_a_directions_corpora_divide_its_share_by_size_and_weight():
    train = [into("de", 240, 0), into("de", 80, 1, weight=6), into("sw", 40, 9)]
    assert quotas(train) == [201, 402, 397]
    assert quotas([into("de", 320, 0), into("sw", 40, 9, weight=2)]) == [431, 569]
    assert quotas([into("de", 320, 0), into("de", 40, 1)]) == [602, 398]


def test_a_monolingual_language_is_a_direction():
    texts = [into("de", 20, seed).data + ".de" for seed in (1, 2)]
    train = [into("de", 320, 0), *(Corpus(text, lang="de", denoise="bart") for text in texts)]
    assert quotas(train) == [602, 199, 199]


def test_directions_are_in_the_order_of_the_corpus_ids():
    made = into("fr", 30, 1, hold_out=False)
    train = [
        made,
        into("de", 30, 0, both_directions=True),
        Corpus("text0.de", lang="de", denoise="bart"),
    ]
    module = tagged(train, val_share=0.2)
    assert module.directions() == [("en", "fr"), ("en", "de"), ("de", "en"), (None, "de")]
    assert module.directions("test") == []
    for split, loaders in {
        "train": [module.loader()],
        "val": module.loader("val").values(),
    }.items():
        for batch in (batch for loader in loaders for batch in loader):
            for corpus_id, ids in zip(batch.corpus_ids, batch.source_ids, strict=True):
                _, target_lang = module.directions(split)[corpus_id]
                assert ids[1] == module._vocabulary.encoder("source").ids[f"<2{target_lang}>"]


@pytest.mark.parametrize("count", [2, 37])
@pytest.mark.parametrize("weight", [2, 900])
def test_a_changed_weight_is_named_with_both_values(count, weight):
    def loader(last_weight):
        train = [Corpus("real", name=f"c{number}", weight=30) for number in range(count - 1)]
        train.append(Corpus("back", name="back", weight=last_weight))
        options = {"tokenization": {"kind": "word"}, "batching": {"epoch_size": 5000}}
        return make_module(train, **options).loader()

    before, after = loader(30), loader(weight)
    values = f"{before.split.quotas[-1]} in the checkpoint and {after.split.quotas[-1]} now"
    with pytest.raises(SeqdmError, match=f"back's pairs in an epoch is {values}") as error:
        after.load_state_dict(before.state_dict())
    assert count == 2 or "c0" not in str(error.value)


def test_the_tokenizers_sample_follows_the_mix():
    pairs = random_pairs(30, seed=5)
    rare = [(source, target.lower().translate(AMHARIC)) for source, target in pairs]
    train = [
        into("de", 3000, 0),
        Corpus(write_pairs("rare", rare, ("en", "am")), source_lang="en", target_lang="am"),
    ]

    def tokens(**batching):
        module = tagged(train, batching=batching)
        return sum(map(len, module.encode([target for _, target in rare])))

    natural = tokens()
    assert tokens(temperature=100) < tokens(temperature=2) < 0.8 * natural
    assert tokens(temperature=1) == tokens(epoch_size=500) == natural
