import copy
import pickle
from dataclasses import fields, replace

import pytest

import seqdm
from seqdm import Corpus, SeqdmError, TranslationDataModule
from seqdm.datamodule import access_to
from tests.support import make_module, module_of, random_pairs, write_pairs

DECODER = {"layout": "decoder_only"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batching": {"max_tokens": 0}}, r"Batching\(max_tokens=0\) must be above 0"),
        ({"batching": {"max_tokens": "4k"}}, "must be int"),
        ({"batching": {"max_token": 5}}, "Did you mean 'max_tokens'"),
        ({"batching": {"loss_on": "all"}}, "needs layout='decoder_only'"),
        ({"batching": {"max_pairs": 6, "rows_multiple_of": 4}}, "must be a multiple"),
        ({"batching": {"shuffle": False, "bucket_width": 8}}, "keeps the input order"),
        ({"batching": {"shuffle": False, "temperature": 5}}, "draw pairs at random"),
        ({"batching": 4096}, r"Expected Batching\(...\)"),
        ({"tokenization": {"kind": "wordpiece"}}, "'bpe', 'unigram', 'word', 'char'"),
        ({"tokenization": {"pretrained": "t5", "vocab_size": 9}}, "Remove vocab_size"),
        ({"tokenization": {"vocab_file": "v"}}, "needs kind='word'"),
        ({"tokenization": {"language_codes": {"de": "x"}}}, "needs `pretrained`"),
        ({"tokenization": {"joint": False}, "batching": DECODER}, "one joint vocabulary"),
        ({"filters": {"max_ratio": 0.5}}, "at least 1"),
        ({"loading": {"num_workers": -1}}, "0 or more"),
        ({"source_lang": None}, "For monolingual text"),
        ({"target_lang": False}, "put words such as no in quotes"),
        ({"val": "v", "val_share": 0.1}, "not both"),
        ({"val_share": 5}, "between 0 and 1"),
        ({"val": {"data": "v.tsv", "bad_rows": "drop"}}, "serves every pair once"),
        ({"train": {"data": "t", "encoding": "nope"}}, "no text encoding"),
        ({"train": {"data": "t", "source": "s"}}, "either `data`"),
        ({"train": "t", "target_lang": ["en", "en"]}, "each language once"),
        ({"train": "t", "target_lang": ["de"]}, "no pair of different languages"),
        ({"train": {"data": "t", "source_factors": ["f"]}, "batching": DECODER}, "Factors need"),
        ({"seed": -1}, "0 or more"),
        ({"on_mismatch": "ignore"}, "new_epoch"),
    ],
)
def test_impossible_settings_are_refused_at_once(arguments, message):
    with pytest.raises(SeqdmError, match=message):
        make_module(**arguments)


def test_absent_splits_are_named():
    with pytest.raises(SeqdmError, match="no test split"):
        module_of([("a", "b")]).test_dataloader()
    with pytest.raises(SeqdmError, match="no training split to train a tokenizer on"):
        TranslationDataModule(source_lang="de", target_lang="en", predict="train").prepare_data()


@pytest.mark.parametrize(
    ("weights", "batching", "expected"),
    [
        ((None, None), {}, [90, 10]),
        ((1, 3), {}, [25, 75]),
        ((None, 3), {"epoch_size": 40}, [10, 30]),
        ((None, None), {"temperature": 2}, [75, 25]),
    ],
)
def test_weights_and_temperature_set_each_corpus_share(weights, batching, expected):
    prefixes = write_pairs("big", random_pairs(90)), write_pairs("small", random_pairs(10, 1))
    corpora = [
        Corpus(prefix, weight=weight) for prefix, weight in zip(prefixes, weights, strict=True)
    ]
    loader = make_module(corpora, batching=batching).train_dataloader()
    owners = [owner for batch in loader for owner in batch.corpus_ids.tolist()]
    assert [owners.count(0), owners.count(1)] == expected


def test_every_public_name_imports():
    assert [getattr(seqdm, name).__name__ for name in seqdm.__all__] == seqdm.__all__


def test_corpus_defaults_reach_every_split_and_a_corpuss_own_value_wins():
    defaults = {"tag": "<t>", "augment": False, "weight": 2, "bad_rows": "drop"}
    train = ["a", Corpus("b", augment=True, tag=None), replace(Corpus("c"), weight=3)]
    module = make_module(
        train, val="v", predict={"data": "p", "tag": "<p>"}, corpus_defaults=defaults
    )
    for one in (module, type(module)(**module.hparams)):
        settings = access_to(one).settings
        found = [
            (c.tag, c.augment, c.weight)
            for split in ("train", "val", "predict")
            for c in settings.corpora(split)
        ]
        assert found == [
            ("<t>", False, 2),
            (None, True, 2),
            ("<t>", False, 3),
            ("<t>", True, None),
            ("<p>", True, None),
        ]


@pytest.mark.parametrize(
    ("defaults", "message"),
    [
        ({"promt": "{source}"}, "Did you mean 'prompt'"),
        ({"name": "x"}, "Move `name`"),
        ({"tag": 1}, "must be str"),
    ],
)
def test_bad_corpus_defaults_are_named(defaults, message):
    with pytest.raises(SeqdmError, match=message):
        make_module(corpus_defaults=defaults)


@pytest.mark.parametrize("field", fields(Corpus), ids=lambda field: field.name)
def test_a_usual_value_that_is_given_differs_from_one_that_is_left_out(field):
    text = {"source": "s", "target": "t"} if field.name == "data" else {"data": "t"}
    left_out, given = Corpus(**text), Corpus(**text, **{field.name: field.default})
    assert left_out != given
    copiers = [
        copy.copy,
        copy.deepcopy,
        replace,
        lambda corpus: eval(repr(corpus)),
        lambda corpus: pickle.loads(pickle.dumps(corpus)),
    ]
    for copied in copiers:
        assert copied(left_out) == left_out != copied(given) == given
        assert hash(copied(given)) == hash(given)


def test_a_changed_copy_still_refuses_a_default():
    refusing = [
        replace(Corpus("a", tag=None), weight=3),
        replace(replace(Corpus("b"), tag="<b>"), tag=None),
    ]
    assert refusing == [Corpus("a", weight=3, tag=None), Corpus("b", tag=None)]
    module = make_module(
        [*refusing, replace(Corpus("c"), weight=3)], corpus_defaults={"tag": "<t>"}
    )
    for restored in (module, type(module)(**module.hparams)):
        specs = access_to(restored).settings.corpora("train")
        assert [spec.tag for spec in specs] == [None, None, "<t>"]
