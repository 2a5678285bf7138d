import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqdm import Corpus, SeqdmError
from tests.support import (
    dropped_lines,
    indices,
    make_module,
    module_of,
    random_pairs,
    served,
    train_report,
    write_pairs,
)

WORDS = {"kind": "word"}
MESSY = [
    ("a b", "x y"),
    (" ", "x"),
    ("a b c d e", "x y z"),
    ("a b c", "x"),
    ("a b", "x y"),
    ("seen", "before"),
    ("a b", "x z"),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")


def test_each_drop_has_its_reason_and_line():
    filters = {"max_length": 6, "max_ratio": 2, "deduplicate": True, "drop_overlap": True}
    test = write_pairs("test", [("seen", "before")])
    module = module_of(MESSY, test=test, filters=filters, tokenization=WORDS)
    with pytest.warns(UserWarning, match="5 of the 7 pairs in train.de"):
        assert list(served(module)) == [0, 6]
    expected = {"empty": [2], "too_long": [3], "ratio": [4], "overlap": [6], "duplicate": [5]}
    assert dropped_lines(module) == expected


def test_overlap_is_counted_even_when_it_is_kept():
    module = module_of(
        MESSY, val=write_pairs("val", [("a b", "x y")]), filters={"drop_overlap": False}
    )
    assert (train_report(module)["overlap"], train_report(module)["kept"]) == (2, 6)


def test_truncation_keeps_eos_and_spares_evaluation():
    filters = {"max_length": 5, "max_target_length": 3, "truncate": True}
    module = module_of(MESSY[2:4], val="train", filters=filters, tokenization=WORDS)
    assert served(module) == {0: ("a b c", "x y"), 1: ("a b c", "x")}
    assert all((batch.labels == module.eos_id).sum() == 2 for batch in module.train_dataloader())
    assert train_report(module)["truncated"] == 1
    assert served(module, "val")[0] == MESSY[2]


def test_dropping_every_pair_names_the_limit():
    with pytest.raises(SeqdmError, match=r"None is left\. Raise Filters\(max_length=3\)"):
        module_of(MESSY[2:4], filters={"max_length": 3}, tokenization=WORDS).setup("fit")


def test_duplicates_are_found_across_corpora_of_one_direction():
    write_pairs("train", [("a", "a"), ("b", "y")])
    reverse = Corpus("train", source_lang="en", target_lang="de")
    more = write_pairs("more", [("b", "y"), ("c", "z")])
    module = make_module(["train", more, reverse], filters={"deduplicate": True})
    assert [corpus["kept"] for corpus in module.report()["splits"]["train"]] == [2, 1, 2]


def test_a_held_out_share_is_seeded_and_never_trained_on():
    pairs = random_pairs(200, longest=20)
    module = module_of(pairs + pairs[:50], val_share=0.1)
    train, val = served(module), served(module, "val")
    assert sorted([*train, *val]) == list(range(250))
    assert 25 <= len(val) <= 26
    assert all(pair == (pairs + pairs[:50])[index] for index, pair in val.items())
    assert not set(train.values()) & set(val.values())
    assert served(make_module(val_share=0.1), "val") == val
    assert served(make_module(val_share=0.1, seed=1), "val") != val


sides = st.lists(st.sampled_from("ab"), max_size=5).map(" ".join)


@given(pairs=st.lists(st.tuples(sides, sides), max_size=60), deduplicate=st.booleans())
def test_selection_equals_a_direct_computation(pairs, deduplicate, small_shards):
    pairs = [*pairs, ("a", "b")]
    filters = {"max_length": 6, "max_ratio": 3, "deduplicate": deduplicate}
    module = module_of(pairs, filters=filters, tokenization=WORDS)
    expected = []
    for index, pair in enumerate(pairs):
        source, target = (len(side.split()) for side in pair)
        fits = 0 < source <= 4 and target > 0 and max(source, target) <= 3 * min(source, target)
        if fits and not (deduplicate and pair in pairs[:index]):
            expected.append(index)
    assert (
        sorted(index for batch in indices(module.train_dataloader()) for index in batch) == expected
    )
    report = train_report(module)
    assert len(pairs) == report["kept"] + sum(drop["count"] for drop in report["dropped"].values())
