"""`Corpus(filters=...)` holds for that corpus alone."""

import pytest

from seqdm import Corpus, Filters, SeqdmError
from tests.support import kept, make_module, random_pairs, write_pairs

PAIRS = [*random_pairs(60, longest=3), ("kan", "PEN " * 30)]


def two(own, **options):
    prefix = write_pairs("train", PAIRS)
    return make_module([Corpus(prefix, name="a"), Corpus(prefix, name="b", filters=own)], **options)


def have_the_long_pair(module):
    return [corpus for corpus, index in kept(module) if index == 60]


@pytest.mark.parametrize("own", [{"max_ratio": 9}, {"max_length": 20}, Filters(max_ratio=9)])
def test_a_filter_of_its_own_drops_nothing_of_the_others(own):
    assert have_the_long_pair(two(own)) == [0]


def test_it_can_lift_one_of_the_modules_and_keeps_the_rest():
    module = two({"max_ratio": None}, filters={"max_ratio": 9, "max_length": 99, "keep": is_long})
    with pytest.warns(UserWarning, match="are dropped"):
        assert have_the_long_pair(module) == [1]
    assert len(kept(module)) < len(PAIRS)


def test_a_filters_object_replaces_every_field():
    assert have_the_long_pair(two(Filters(), filters={"max_ratio": 9})) == [1]


def test_its_fields_join_those_of_the_defaults():
    module = two({"drop_copies": True}, corpus_defaults={"filters": {"max_ratio": 9}})
    assert have_the_long_pair(module) == []


def is_long(table):
    return [len(target) > 12 for target in table["target"].to_pylist()]


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
def test_the_buckets_fit_the_corpus_with_the_widest_limit(layout):
    batching = {"bucket_width": 16, "layout": layout}
    module = two({"max_length": 128}, filters={"max_length": 16}, batching=batching)
    assert have_the_long_pair(module) == [1]
    assert all(
        batch.labels.size(1) % 16 == 0 for batch in module.loader() if layout != "encoder_decoder"
    )


def test_a_stop_is_lifted_for_that_corpus_alone():
    test = write_pairs("test", PAIRS[:20])
    with pytest.raises(SeqdmError, match="also in val or test") as error:
        two({"drop_overlap": False}, test=test).prepare_data()
    assert str(error.value).count("too many to drop unasked") == 1


def test_a_wrong_field_is_refused():
    with pytest.raises(SeqdmError, match="Did you mean 'max_ratio'"):
        Corpus("train", filters={"max_ration": 3})
    with pytest.raises(SeqdmError, match="at least 1"):
        Corpus("train", filters={"max_ratio": 0.5})
