"""Training is refused where a frozen output layer could not learn to end an answer."""

import pytest

from seqdm import SeqdmError
from tests.integration.test_hf_trainer import hf, model_of, transformers
from tests.support import make_module, module_of, random_pairs, write_pairs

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


def test_new_tags_need_trained_embeddings():
    train_corpora = [{"data": "train", "tag": tag} for tag in ("<a>", "<b>")]
    write_pairs("train", random_pairs(30))
    module = make_module(train_corpora, batching={"layout": "decoder_only"})

    def grown():
        weight = (model := model_of(module, "decoder_only")).get_input_embeddings().weight.data
        weight[[3, 4]] = weight.mean(dim=0)
        return model

    with pytest.raises(SeqdmError, match=r"tags \['<a>', '<b>'\] have the same embedding"):
        train(grown(), module)
    assert train(grown(), module, trainable_token_indices=[3, 4])


def test_the_saved_model_generates_as_it_was_scored_and_stops_as_it_was_taught():
    module, config = module_of(random_pairs(30)), transformers.GenerationConfig(eos_token_id=7)
    args = transformers.Seq2SeqTrainingArguments(
        "runs", use_cpu=True, generation_num_beams=3, generation_config=config
    )
    hf.Trainer(model_of(module), args, data=module).save_model("saved")
    saved = transformers.GenerationConfig.from_pretrained("saved")
    assert (saved.num_beams, saved.eos_token_id) == (3, module.eos_id)
