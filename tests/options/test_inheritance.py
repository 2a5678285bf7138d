"""A module that is given a checkpoint or an export asks the model as its training did."""

import pytest
from lightning.pytorch import Trainer

from seqdm import Corpus, SeqdmError
from tests.harness import QUIET, Model, assert_goes_on, fit, run
from tests.integration.test_contract import CHAT, DECODER
from tests.support import make_module, random_pairs, rows_of, write_pairs

ASKING = {
    "tags": {"corpus_defaults": {"tag": "<2{target_lang}>", "target_tag": "<go>"}},
    "prompt": {"corpus_defaults": {"prompt": "Into {target_language}: {source}"}},
    "layout": {"corpus_defaults": {"prompt": "{source} = "}, "batching": DECODER},
    "system": {"corpus_defaults": {"system": "kan"}, "batching": DECODER, "tokenization": CHAT},
}
pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect")


@pytest.fixture(autouse=True)
def corpora():
    write_pairs("train", random_pairs(60))
    write_pairs("test", random_pairs(5, seed=1))


def from_export(train=None, **options):
    return make_module(train, tokenization={"pretrained": "export"}, **options)


def export(**options):
    (module := make_module(**options)).save_tokenizer("export")
    return module


@pytest.mark.parametrize("way", ASKING)
def test_an_export_a_checkpoint_and_a_state_ask_as_training_did(way):
    trained = export(test="test", **ASKING[way])
    fit("run", ASKING[way], trainer={"max_steps": 1}).save_checkpoint("saved.ckpt")
    modules = [
        from_export(test="test"),
        make_module(None, test="test", tokenization={"pretrained": "saved.ckpt"}),
        by_state := make_module(None, test="test"),
        by_trainer := make_module(None, test="test"),
    ]
    by_state.load_state_dict(trained.state_dict())
    Trainer(**QUIET).test(Model(), by_trainer, ckpt_path="saved.ckpt", verbose=False)
    for module in modules:
        assert rows_of(module.loader("test")) == rows_of(trained.loader("test"))
        assert rows_of([module.collate(["kan"])]) == rows_of([trained.collate(["kan"])])
    assert rows_of([from_export().collate(["kan"])]) == rows_of([trained.collate(["kan"])])
    assert rows_of(from_export("train").loader()) == rows_of(trained.loader())


@pytest.mark.parametrize("way", ["tags", "prompt", "layout"])
@pytest.mark.parametrize("pretrained", [False, True])
def test_a_run_resumes_without_them(way, pretrained):
    export(tokenization={"vocab_size": 330, "add_tokens": ["<2en>", "<go>"]})
    usual = {"batching": {"max_tokens": 300}}
    if pretrained:
        usual["tokenization"] = {"pretrained": "export/tokenizer.json"}
    asked = usual | ASKING[way] | {"batching": usual["batching"] | ASKING[way].get("batching", {})}
    whole = run("whole", asked, every=2)
    assert_goes_on(run("rest", usual, resume="whole-saved/step=2.ckpt"), whole, 2)


def test_none_opts_out_and_its_own_value_wins():
    export(**ASKING["layout"])
    plain = {"tokenization": {"pretrained": "export/tokenizer.json"}, "batching": DECODER}
    for prompt in (None, "{source}?"):
        expected = rows_of(
            make_module(None, test=Corpus("test", prompt=prompt), **plain).loader("test")
        )
        assert rows_of(from_export(test=Corpus("test", prompt=prompt)).loader("test")) == expected
        module = from_export(test="test", corpus_defaults={"prompt": prompt})
        assert rows_of(module.loader("test")) == expected
        assert rows_of([from_export().collate(["kan"], prompt=prompt)]) == rows_of(
            [module.collate(["kan"])]
        )
    [batch] = from_export("train", batching={"layout": "encoder_decoder"}).loader()
    assert not batch.decoder_only


def test_several_stop_the_run_and_are_listed():
    export(train=[Corpus("train", prompt="a {source}"), Corpus("train", prompt="b {source}")])
    listed = r"prompt='a \{source\}' or prompt='b \{source\}'.*prompt=None"
    for use in (
        lambda: from_export(test="test").loader("test"),
        lambda: from_export("train").loader(),
        lambda: from_export().collate(["kan"]),
    ):
        with pytest.raises(SeqdmError, match=listed):
            use()
    from_export(Corpus("train", prompt=None), test="test").prepare_data()


def test_further_training_with_its_own_prompt_hands_on_that_one():
    export(**ASKING["prompt"])
    further = from_export(Corpus("train", prompt="new {source}"), test="test")
    with pytest.raises(SeqdmError, match=r"prompt='new \{source\}'"):
        further.loader("test")


def test_the_budget_of_evaluation_is_its_own():
    def cells(split, **batching):
        loader = make_module(test="train", batching={"max_tokens": 400} | batching).loader(split)
        return [max(batch.source_ids.numel(), batch.labels.numel()) for batch in loader]

    assert max(cells("test", eval_max_tokens=60)) <= 60 < max(cells("test")) <= 400
    assert max(cells("test", eval_max_tokens=2000)) > 400
    assert cells("train", eval_max_tokens=60) == cells("train")


def test_a_training_corpus_is_not_left_bare_beside_one_with_its_own():
    export(**ASKING["prompt"])
    own = Corpus("test", prompt="new {source}")
    with pytest.raises(SeqdmError, match=r"train corpus de-en has none.*'Into"):
        from_export(["train", own]).loader()
    from_export([Corpus("train", prompt=None), own]).loader()


def test_what_one_direction_always_had_is_not_lost():
    reverse = {"source_lang": "en", "target_lang": "de"}
    export(train=["train", Corpus("train", **reverse, tag="<back>"), Corpus("test", tag="<bt>")])
    from_export(test="test").loader("test")
    with pytest.raises(SeqdmError, match="tag='<back>'"):
        from_export(test="test", **reverse).loader("test")


@pytest.mark.parametrize("asking", [{"prompt": "Into English: {source}"}, {"tag": "<2en>"}])
def test_a_text_that_names_a_language_is_not_inherited_for_another(asking):
    trained = export(corpus_defaults=asking)
    assert rows_of([from_export().collate(["kan"])]) == rows_of([trained.collate(["kan"])])
    with pytest.raises(SeqdmError, match="the like for its languages"):
        from_export(test="test", source_lang="en", target_lang="de").loader("test")


def test_an_export_that_is_loaded_as_an_object_keeps_its_record():
    from tests.extras import transformers

    trained = export(**ASKING["tags"])
    tokenization = {"pretrained": transformers.AutoTokenizer.from_pretrained("export")}
    module = make_module(None, tokenization=tokenization)
    assert rows_of([module.collate(["kan"])]) == rows_of([trained.collate(["kan"])])
