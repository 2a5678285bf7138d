"""A saved model, served as the docs say and without seqdm, gives the texts that were scored."""

import json
from pathlib import Path

import pytest
import torch

from tests.examples import blocks_of
from tests.integration.families import CODES, build
from tests.integration.test_hf_trainer import hf, transformers
from tests.support import ROOT, make_module, random_pairs, read_json, run_python, write_pairs

peft = pytest.importorskip("peft")
PAIRS = [("kan lost", "nuba pen"), ("mixo", "rin"), ("peba nun rist", "lon kast mixo")]
SYSTEM = "Translate."
CHAT = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<turn>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
SERVE = """
import json, sys
import peft, transformers

served = {}
for folder, (kind, prompts) in json.load(open("requests.json")).items():
    library = peft if "Peft" in kind else transformers
    model, tokenizer = load(getattr(library, kind), folder)
    served[folder] = [answer(model, tokenizer, prompt) for prompt in prompts]
assert "seqdm" not in sys.modules
json.dump(served, open("served.json", "w"))
"""


def module_with(**options):
    return make_module(write_pairs("train", PAIRS), predict="train.de", **options)


def with_encoder(config_type, module):
    """A model whose config has its class's special ids, and not the module's."""
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes}
    rates = ("dropout", "attention_dropout", "encoder_layerdrop", "decoder_layerdrop")
    config = config_type(
        vocab_size=module.vocab_size, d_model=32, init_std=0.1, **sizes, **dict.fromkeys(rates, 0.0)
    )
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


def causal(module):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=module.vocab_size, num_hidden_layers=1, initializer_range=0.2, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    model.generation_config.update(do_sample=True, temperature=5.0)
    return model


# Each case returns a module, a model, the class that loads it, and how a source is asked for.


def t5():
    prompt = "translate German to English: {source}"
    module = module_with(
        tokenization={"pretrained": "google-t5/t5-small"}, corpus_defaults={"prompt": prompt}
    )
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=module.vocab_size, dropout_rate=0.0, **sizes)
    model = transformers.T5ForConditionalGeneration(config)
    return module, model, "AutoModelForSeq2SeqLM", prompt.format


def bart():
    module = module_with(corpus_defaults={"tag": "<2{target_lang}>"})
    model = with_encoder(transformers.BartConfig, module)
    return module, model, "AutoModelForSeq2SeqLM", "<2en>{source}".format


def with_codes(family):
    tokenizer, config = build(family, Path(f"{family}_work"), *zip(*random_pairs(99), strict=True))
    for part in (tokenizer, config):
        part.save_pretrained(f"{family}_base")
    tokenization = {"pretrained": f"{family}_base", "language_codes": CODES[family]}
    module = module_with(tokenization=tokenization)
    return module, with_encoder(type(config), module), "AutoModelForSeq2SeqLM", "{source}".format


def full_causal():
    module = module_with(
        corpus_defaults={"prompt": "German: {source}\nEnglish: "},
        batching={"layout": "decoder_only"},
    )
    return module, causal(module), "AutoModelForCausalLM", "German: {source}\nEnglish:".format


def lora():
    module = module_with(
        corpus_defaults={"system": SYSTEM, "prompt": "Into English: {source}"},
        tokenization={"vocab_size": 330, "special_tokens": ["<turn>"], "chat_template": CHAT},
        batching={"layout": "decoder_only"},
    )
    causal(module).save_pretrained("lora_base")
    base = transformers.AutoModelForCausalLM.from_pretrained("lora_base")
    config = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM", lora_alpha=32)

    def turns(source):
        return [{"role": "user", "content": f"Into English: {source}"}]

    return module, peft.get_peft_model(base, config), "AutoPeftModelForCausalLM", turns


CASES = {
    "t5": t5,
    "bart": bart,
    "mbart25": lambda: with_codes("mbart25"),
    "nllb": lambda: with_codes("nllb"),
    "causal": full_causal,
    "lora": lora,
}


def test_the_served_texts_are_those_of_predict():
    requests, predicted = {}, {}
    for name, case in CASES.items():
        torch.manual_seed(0)
        module, model, kind, ask = case()
        args = transformers.TrainingArguments(
            name, use_cpu=True, max_steps=60, learning_rate=0.02, save_strategy="no"
        )
        trainer = hf.Trainer(model, args, data=module)
        trainer.train()
        trainer.save_model()
        predicted[name] = trainer.predict("predict", max_new_tokens=64).predictions
        requests[name] = kind, [ask(source=source) for source, _ in PAIRS]
    assert predicted == {name: [target for _, target in PAIRS] for name in CASES}

    Path("requests.json").write_text(json.dumps(requests))
    [recipe] = [text for text in blocks_of(ROOT / "docs/transformers.md") if "def answer" in text]
    run_python("-c", recipe + SERVE)
    assert read_json("served.json") == predicted
