import numpy as np
import pytest

from seqdm import Batching, SeqdmError
from seqdm.plan.shapes import Shapes, make_buckets
from tests.support import indices, make_module, module_of, random_pairs, served, write_pairs

WORDS = {"kind": "word"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((50, 50, 10, 1.0), [(10, 10), (20, 20), (30, 30), (40, 40), (50, 50)]),
        ((50, 50, 50, 0.5), [(50, 25), (50, 50)]),
        ((75, 75, 50, 1.5), [(33, 50), (66, 75), (75, 75)]),
        ((10, 5, 10, 0.01), [(10, 2), (10, 3), (10, 4), (10, 5)]),
        ((50, 75, 8), [(n, n) for n in range(8, 49, 8)] + [(50, n) for n in (56, 64, 72, 75)]),
    ],
)
def test_buckets_equal_sockeyes(arguments, expected):
    assert make_buckets(*arguments) == expected


def test_a_pair_goes_to_the_first_bucket_that_fits_both_sides():
    shapes = Shapes(Batching(), ((33, 50), (66, 75), (75, 75)))
    buckets = shapes.bucket_of(np.array([33, 34, 2, 67, 76]), np.array([50, 2, 51, 2, 2]))
    assert buckets.tolist() == [0, 1, 1, 2, 3]


@pytest.mark.parametrize(("scaling", "first"), [(True, (4, 8)), (False, (8, 8))])
def test_bucket_scaling_follows_the_corpus(scaling, first):
    batching = {"bucket_width": 8, "bucket_scaling": scaling, "max_tokens": 32}
    module = module_of([("a", "x x x x x")], batching=batching, tokenization=WORDS)
    [batch] = module.train_dataloader()
    assert (batch.source_ids.shape, batch.target_ids.shape) == ((4, first[0]), (4, first[1]))
    assert batch.indices.tolist() == [0, -1, -1, -1]


def test_a_long_pair_does_not_join_short_ones_over_the_budget():
    pairs = [("a", "x")] * 3 + [("a", "x " * 9)]
    module = module_of(pairs, batching={"max_tokens": 16}, tokenization=WORDS)
    assert sorted(map(sorted, indices(module.train_dataloader()))) == [[0, 1, 2], [3]]


def test_a_budget_below_a_kept_pair_names_both_settings():
    module = module_of(
        [("a", "x"), ("a " * 20, "x")], batching={"max_tokens": 16}, filters={"max_length": 256}
    )
    with pytest.raises(SeqdmError, match=r"max_tokens=16.*line 2.*max_length=256"):
        module.setup("fit")


def test_an_overlong_evaluation_pair_goes_alone_with_a_warning():
    val = write_pairs("val", [("a", "x"), ("a " * 400 + "a", "x"), ("a", "x")])
    module = module_of([("a", "x")], val=val, batching={"max_tokens": 16}, tokenization=WORDS)
    with pytest.warns(UserWarning, match="line 2 takes 403 tokens"):
        assert indices(module.val_dataloader()) == [[0, 2], [1]]
        assert served(module, "val")[1][0] == "a " * 400 + "a"


def test_a_fixed_number_of_pairs_in_input_order():
    batching = {"shuffle": False, "max_pairs": 4, "pad_to_multiple_of": 8}
    loader = module_of(random_pairs(10), batching=batching).train_dataloader()
    loader.set_epoch(3)
    assert indices(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert all(batch.source_ids.size(1) % 8 == batch.labels.size(1) % 8 == 0 for batch in loader)


@pytest.mark.parametrize(("corpus", "most"), [("multi30k", 0.035), ("opennmt10k", 0.085)])
def test_padding_on_real_text(corpus, most, public_data, public_cache):
    options = {"tokenization": {"vocab_size": 8000}, "cache_dir": public_cache}
    module = make_module(public_data / corpus / "train", **options)
    batches = list(module.train_dataloader())
    masks = [mask for b in batches for mask in (b.source_padding_mask, b.target_padding_mask)]
    padding = sum(mask.sum().item() for mask in masks) / sum(mask.numel() for mask in masks)
    assert padding <= most
    assert module.report()["plan"]["padding"] == pytest.approx(padding)
