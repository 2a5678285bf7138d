"""An export asks the model as training did, with transformers alone."""

import json
from pathlib import Path

import jinja2
import pyarrow as pa
import pytest
import sentencepiece

from seqdm import SeqdmError
from tests.chat_templates import small_smol
from tests.extras import transformers
from tests.integration.test_chat_templates import PAIRS, chat_module
from tests.integration.test_export import DECODER, exported, module_with, saved_model, text
from tests.support import make_module, rows_of

__all__ = ["text"]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TABLE = pa.table(PAIRS)
QUESTION = [{"role": "user", "content": "Ja"}]
TOOLS = [{"type": "function", "function": {"name": "look_up", "strict": True, "parameters": {}}}]
TURNS = "{% for turn in messages %}{{ turn.content }}<|im_end|>{% endfor %}"


def chat_model(train=TABLE, pretrained=None, tokenization=None, **options):
    own = {"pretrained": pretrained or small_smol(), "chat_template": True} | (tokenization or {})
    return make_module(train, tokenization=own, batching=DECODER, **options)


def asked(tokenizer, turns=QUESTION, **options):
    return tokenizer.apply_chat_template(turns, add_generation_prompt=True, **options)["input_ids"]


def collated(module, source="Ja", **options):
    return module.collate([source], **options).source_ids[0].tolist()


def after(system):
    return [{"role": "system", "content": system}, *QUESTION]


def test_trainings_system_message_is_the_default():
    system = {"corpus_defaults": {"system": "It's {target_language} %}.\n"}}
    module = chat_model(**system)
    theirs = exported(module)
    assert asked(theirs) == collated(module)
    assert asked(theirs, after("Other")) == collated(module, system="Other")
    assert rows_of(chat_model(pretrained="saved", **system).loader()) == rows_of(module.loader())

    make_module(None, tokenization={"pretrained": "saved"}).save_tokenizer("again")
    assert asked(transformers.AutoTokenizer.from_pretrained("again")) == collated(module)


def test_the_system_message_of_conversations_is_the_default():
    talks = pa.table({"messages": [[*QUESTION, {"role": "assistant", "content": "Yes"}]]})
    theirs = exported(chat_model({"data": talks, "messages": "messages", "system": "Be brief"}))
    assert asked(theirs) == asked(theirs, after("Be brief"))


@pytest.mark.parametrize("systems", [["One", "Two"], ["One", None], ["One {domain}"]])
def test_of_several_system_messages_the_caller_must_give_one(systems):
    table = TABLE.append_column("domain", pa.array("abc"))
    module = chat_model([{"data": table, "system": system} for system in systems])
    theirs = exported(module)
    with pytest.raises(jinja2.TemplateError, match=r"Training had \['One"):
        asked(theirs)
    assert asked(theirs, after("One")) == collated(module, system="One")
    if None in systems:
        assert asked(theirs, after("")) == collated(module, system=None)


@pytest.mark.parametrize("family", ["nllb", "mbart25", "t5"])
def test_the_generation_config_starts_the_decoder_as_training_did(family, text):
    saved_model(family, text)
    module = module_with("model", text, family)
    module.save_tokenizer("saved")
    config = transformers.GenerationConfig.from_pretrained("saved")
    first, second = next(iter(module.loader("val"))).target_ids[0, :2].tolist()
    assert config.decoder_start_token_id == first
    assert config.forced_bos_token_id == (second if family == "nllb" else None)


def test_the_ids_join_the_configs_that_a_model_has_saved():
    module = make_module(TABLE)
    transformers.BartConfig().save_pretrained("saved")
    transformers.GenerationConfig(num_beams=3, decoder_start_token_id=2).save_pretrained("saved")
    theirs, config = exported(module), transformers.GenerationConfig.from_pretrained("saved")
    assert (config.num_beams, config.decoder_start_token_id) == (3, module.bos_id)
    assert (config.eos_token_id, config.pad_token_id) == (module.eos_id, module.pad_id)
    assert transformers.AutoConfig.from_pretrained("saved").decoder_start_token_id == module.bos_id
    # CTranslate2 loads a converted model only if this names one of its tokens.
    assert theirs.unk_token in theirs.get_vocab() and len(theirs) == module.vocab_size


def test_generation_stops_at_the_end_of_a_turn(public_data):
    module = chat_module(public_data, "gemma3")
    module.save_tokenizer("saved")
    config = transformers.GenerationConfig.from_pretrained("saved")
    assert config.eos_token_id == module.stop_ids and config.decoder_start_token_id is None


def test_tools_are_exported(public_data):
    module = chat_module(public_data, "qwen2_5", tools=TOOLS)
    theirs = exported(module)
    assert asked(theirs) == collated(module) != asked(theirs, tools=[])


@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize("as_files", [False, True])
def test_named_templates_and_tokens_are_rendered_as_by_transformers(tools, as_files):
    original = transformers.AutoTokenizer.from_pretrained(small_smol(), sep_token="<repo_name>")
    original.chat_template = {
        "default": "{{ sep_token }}" + TURNS,
        "tool_use": "{{ tools[0].function.name }}" + TURNS,
    }
    original.save_pretrained("model", save_jinja_files=as_files)
    module = chat_model(pretrained="model", tokenization={"chat_template_kwargs": {"tools": tools}})
    theirs = exported(module)
    assert collated(module) == asked(original, tools=tools) == asked(theirs)
    assert asked(theirs, tools=TOOLS) == asked(original, tools=TOOLS)


def test_a_special_token_that_was_overridden_is_exported():
    options = {
        "chat_template": "{{ bos_token }}" + TURNS,
        "chat_template_kwargs": {"bos_token": ""},
    }
    module = chat_model(tokenization=options)
    assert asked(exported(module)) == collated(module)


@pytest.mark.parametrize("trust", [False, True])
def test_a_trained_tokenizer_keeps_its_ids_beside_a_qwen2(trust, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    module = make_module(TABLE, batching=DECODER)
    transformers.Qwen2Config().save_pretrained("saved")
    module.save_tokenizer("saved")
    theirs = transformers.AutoTokenizer.from_pretrained("saved", trust_remote_code=trust or None)
    assert theirs("(Das 12 Zwölf")["input_ids"] == collated(module, "(Das 12 Zwölf")
    transformers.AutoTokenizer.from_pretrained(small_smol()).save_pretrained("unaffected")
    assert not list(Path("unaffected").glob("*.py"))


def sentencepiece_module(text, **tokenization):
    lines = iter(text["de"] + text["en"])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_prefix="pieces", vocab_size=300, minloglevel=2
    )
    options = {"corpus_defaults": {"prompt": "{source} in English:"}, "batching": DECODER}
    return module_with("pieces.model", text, tokenization=tokenization, **options)


def test_sentencepiece_adds_no_eos_to_a_decoder_only_prompt(text):
    module = sentencepiece_module(text)
    assert exported(module)("Ja in English:")["input_ids"] == collated(module)


def test_saving_stops_for_other_ids_once_all_is_written(text):
    Path("pieces.json").write_text(json.dumps({"</s>": 0, "<unk>": 1, "▁": 2, "in": 3}))
    module = sentencepiece_module(text, vocab_file="pieces.json")
    for _ in range(2):
        with pytest.raises(SeqdmError, match=r"saved is saved.*where training had"):
            module.save_tokenizer("saved")
    assert make_module(None, tokenization={"pretrained": "saved"}).encode(["in"]) == module.encode(
        ["in"]
    )


def test_the_same_tokenizer_is_loaded_again_only_once(monkeypatch):
    module, loaded = make_module(TABLE, tokenization={"special_tokens": ["<once>"]}), []
    load = transformers.AutoTokenizer.from_pretrained

    def counted(folder, **options):
        loaded.append(folder.name)
        return load(folder, **options)

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", counted)
    module.save_tokenizer("first")
    module.save_tokenizer("second")
    assert loaded == ["first"]


def test_a_special_token_in_a_bare_source_stays_text_and_a_tag_does_not():
    module = make_module(TABLE)
    assert exported(module)("a <eos> b")["input_ids"] == collated(module, "a <eos> b")
    again = {
        "pretrained": transformers.AutoTokenizer.from_pretrained("saved"),
        "add_tokens": ["<2en>"],
    }
    tagged = make_module({"data": TABLE, "tag": "<2en>"}, tokenization=again)
    assert exported(tagged)("<2en>Ja")["input_ids"] == collated(tagged)


def test_an_adapters_folder_has_the_ids_of_tokenizer_json():
    module, source = chat_model(), "Steps:\n\n1. Open"
    turns = [{"role": "user", "content": source}]
    base = transformers.AutoTokenizer.from_pretrained(small_smol())
    assert asked(exported(module), turns) == collated(module, source) != asked(base, turns)


@pytest.mark.parametrize(
    "code",
    [
        "{{ namespace(_a=1) }}",
        "{% set n = namespace() %}{% set n._a = 1 %}",
        "{{ dict.pop({1: 2}, 1) }}",
    ],
)
def test_a_template_that_transformers_refuses_is_refused(code):
    with pytest.raises(SeqdmError, match="The chat template fails"):
        chat_model(tokenization={"chat_template": code + TURNS}).collate(["Ja"])
