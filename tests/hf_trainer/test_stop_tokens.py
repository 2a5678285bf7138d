"""Training is refused where a frozen output layer could not learn to end an answer."""

import pytest

from seqdm import SeqdmError
from tests.integration.test_hf_trainer import hf, model_of, transformers
from tests.support import module_of, random_pairs

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
CHAT = "{% for m in messages %}{{ m.content }}<turn>{% endfor %}"


def chat_module(**tokens):
    tokenization = {"vocab_size": 330, "chat_template": CHAT} | tokens
    batching = {"layout": "decoder_only"}
    return module_of(random_pairs(30), tokenization=tokenization, batching=batching)


def train(model, module, **lora):
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **lora))
    args = transformers.TrainingArguments("runs", use_cpu=True, max_steps=1, save_strategy="no")
    return hf.Trainer(model, args, data=module).train().global_step


def test_an_added_stop_token_needs_the_output_layer_unless_the_model_knows_it():
    module = chat_module(add_tokens=["<turn>"])
    with pytest.raises(SeqdmError, match=r"<turn>.*frozen.*modules_to_save"):
        train(model_of(module, "decoder_only"), module)
    assert train(model_of(module, "decoder_only"), module, modules_to_save=["lm_head"])
    model = model_of(module, "decoder_only")
    model.generation_config.eos_token_id = module.stop_ids
    assert train(model, module)


def test_a_stop_token_of_the_tokenizers_own_is_new_if_the_model_was_grown_for_it():
    module = chat_module(special_tokens=["<turn>"])
    assert train(model_of(module, "decoder_only"), module)
    model = model_of(module, "decoder_only")
    weight = model.get_output_embeddings().weight.data
    weight[module.stop_ids[-1]] = weight.mean(dim=0)
    with pytest.raises(SeqdmError, match="would never stop"):
        train(model, module)
