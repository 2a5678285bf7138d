"""The Trainer checks the loop that it runs in, and honours or refuses each setting."""

import pytest
import torch

from seqdm import Corpus, SeqdmError
from tests.examples import write_data
from tests.integration.test_hf_trainer import (
    PLAIN_SGD,
    assert_same,
    hf,
    model_of,
    module_of,
    trainer_of,
    transformers,
)


@pytest.fixture(autouse=True)
def corpus():
    write_data()


def one_step(model, module, **arguments):
    usual = {"use_cpu": True, "max_steps": 1, "save_strategy": "no", "disable_tqdm": True}
    args = transformers.TrainingArguments("runs", **usual | PLAIN_SGD | arguments)
    return hf.Trainer(model, args, data=module)


def test_any_version_trains_unless_it_lacks_a_hook(monkeypatch):
    monkeypatch.setattr(hf.checks.transformers, "__version__", "9.0.0")
    assert trainer_of(module_of(), max_steps=1).train().global_step == 1
    monkeypatch.delattr(transformers.Trainer, "get_batch_samples")
    with pytest.raises(SeqdmError, match=r"9\.0\.0 lacks \['get_batch_samples'\]"):
        trainer_of(module_of())


@pytest.mark.parametrize("fault", ["undivided", "scaled in backward", "own loss"])
def test_a_loop_that_scales_wrongly_is_stopped_before_the_first_step(monkeypatch, fault):
    def training_step(self, model, inputs, *_):
        if fault == "own loss":
            loss = self.batch_loss(model, inputs["batch"]) * 3
        else:
            loss = self.compute_loss(model, inputs)
        loss.backward()
        return loss.detach()

    trainer = trainer_of(module := module_of())
    if fault == "scaled in backward":
        monkeypatch.setattr(trainer.accelerator, "backward", lambda loss: (2 * loss).backward())
    else:
        monkeypatch.setattr(transformers.Trainer, "training_step", training_step)
    with pytest.raises(SeqdmError, match="gradient would be wrong"):
        trainer.train()
    assert_same(trainer.model.state_dict(), model_of(module).state_dict())


def test_the_scale_of_fp16_is_no_wrong_scaling():
    trainer = one_step(model_of(module := module_of()).float(), module)
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
    assert trainer.train().global_step == 1


def test_the_newest_whole_checkpoint_is_resumed(tmp_path):
    whole = trainer_of(module_of(), max_steps=10, save_steps=1)
    whole.train()
    runs = tmp_path / "runs"
    for name in ("seqdm_state.json", "optimizer.pt", "trainer_state.json"):
        (runs / "checkpoint-10" / name).unlink()
    (runs / "checkpoint-9/trainer_state.json").write_text('{"global_step": 9, ')
    (runs / "checkpoint-8/checkpoint-is-incomplete.txt").touch()
    (runs / "checkpoint-8/model.safetensors").write_bytes(b"")
    with pytest.raises(SeqdmError, match="not written to its end"):
        trainer_of(module_of()).train("runs/checkpoint-9")
    resumed = trainer_of(module_of(), max_steps=10)
    resumed.train(True)
    assert_same(resumed.model.state_dict(), whole.model.state_dict())


@pytest.mark.parametrize("event", ["on_step_begin", "on_pre_optimizer_step", "on_step_end"])
@pytest.mark.parametrize("step", [1, 2])  # the second is before an epoch's last update
def test_a_checkpoint_on_sigterm_skips_no_update(event, step):
    whole = trainer_of(module_of(), save_strategy="no")
    whole.train()
    first = trainer_of(module_of(), enable_jit_checkpoint=True, save_strategy="no")
    [jit] = [item for item in first.callback_handler.callbacks if hasattr(item, "jit_manager")]

    def request(args, state, *_, **__):
        jit.jit_manager.is_checkpoint_requested = state.global_step == step

    signal = transformers.TrainerCallback()
    setattr(signal, event, request)
    first.callback_handler.callbacks.insert(1, signal)
    first.train()
    resumed = trainer_of(module_of(), save_strategy="no")
    assert resumed.train(True).global_step == whole.state.global_step
    assert_same(resumed.model.state_dict(), whole.model.state_dict())


def test_max_steps_is_reached_after_a_fresh_epoch():
    trainer_of(module_of(), max_steps=1).train()
    trainer = trainer_of(module_of(seed=1, on_mismatch="new_epoch"), max_steps=6)
    with pytest.warns(UserWarning, match="from a fresh epoch"):
        assert trainer.train(True).global_step == 6


@pytest.mark.parametrize("added", [None, ["<bt>"]])
def test_a_resume_with_a_new_tag_is_told_how_to_grow_the_model(added):
    trainer_of(module_of(), max_steps=1).train()
    module = module_of(
        train=["data/train", Corpus("data/train", tag="<bt>")],
        tokenization={"vocab_size": 330, "add_tokens": added},
        on_mismatch="new_epoch",
    )
    with pytest.raises(SeqdmError, match=r"lacks \['<bt>'\].*grow.*resume_from_checkpoint"):
        trainer_of(module).train(True)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("lora", [{"target_modules": ["wte"]}, {"trainable_token_indices": [0, 5]}])
def test_lora_on_the_embeddings_trains(lora):
    peft = pytest.importorskip("peft")
    module = module_of("decoder_only")
    config = peft.LoraConfig(task_type="CAUSAL_LM", **lora)
    model = peft.get_peft_model(model_of(module, "decoder_only"), config)
    ids = torch.arange(module.vocab_size)
    before = model.get_input_embeddings()(ids)
    one_step(model, module).train()
    assert not torch.equal(model.get_input_embeddings()(ids), before)


def test_several_gpus_in_one_process_need_a_device_map():
    module = module_of()
    args = one_step(model_of(module), module).args
    args._n_gpu = 2
    model = model_of(module)
    with pytest.raises(SeqdmError, match="torchrun"):
        hf.Trainer(model, args, data=module)
    model.hf_device_map = {"model.encoder": 0, "model.decoder": 1}
    assert hf.Trainer(model, args, data=module).train().global_step == 1


def test_only_unused_special_tokens_may_lie_beyond_the_embeddings():
    module_of().save_tokenizer("tokenizer")
    tokenizer = transformers.AutoTokenizer.from_pretrained("tokenizer")
    model = model_of(module_of())
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    tokenization = {"pretrained": tokenizer, "pad_vocab_to_multiple_of": 64}
    assert one_step(model, module_of(tokenization=tokenization)).train().global_step == 1

    tagged = module_of(
        train=Corpus("data/train", tag="<image>"), val=None, tokenization=tokenization
    )
    with pytest.raises(SeqdmError, match=r"a batch holds the id 330\. Call .*resize"):
        one_step(model, tagged).train()
    added = module_of(tokenization={"pretrained": "tokenizer", "add_tokens": ["<new>"]})
    tokenizer.add_tokens(["COVID"])
    for module in (added, module_of(tokenization={"pretrained": tokenizer})):
        with pytest.raises(SeqdmError, match="330 embeddings, and the tokenizer"):
            one_step(model, module)


def test_a_router_loss_is_added_as_the_model_would():
    module = module_of("decoder_only", batching={"max_tokens": 400})
    config = transformers.MixtralConfig(
        vocab_size=module.vocab_size,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        output_router_logits=True,
        router_aux_loss_coef=0.5,
    )
    torch.manual_seed(0)
    model = transformers.MixtralForCausalLM(config)
    batch = next(iter(module.loader()))
    trainer = one_step(model, module)
    theirs = model(**batch.hf_inputs()).loss * batch.num_labels * batch.loss_scale
    assert trainer.train().training_loss == pytest.approx(theirs.item(), rel=1e-5)


def test_a_router_loss_that_cannot_be_added_is_refused():
    model = model_of(module := module_of())
    model.config.output_router_logits = True
    with pytest.raises(SeqdmError, match="router loss"):
        one_step(model, module).train()


def test_a_seed_in_the_arguments_alone_stops_a_new_run_only():
    with pytest.raises(SeqdmError, match="Give the module seed=7"):
        trainer_of(module_of(), seed=7).train()
    assert trainer_of(module_of(seed=7), seed=7, max_steps=1).train().global_step == 1
    trainer_of(module_of(), max_steps=1).train()
    assert trainer_of(module_of(), seed=7, max_steps=2).train(True).global_step == 2


def test_the_speed_counts_the_pairs_of_an_update():
    module, pairs = module_of(), 0
    for batch in (loader := module.loader()):
        pairs += len(batch)
    updates = len(loader) // loader.accumulation
    metrics = trainer_of(module, max_steps=2).train().metrics
    ratio = metrics["train_samples_per_second"] / metrics["train_steps_per_second"]
    assert ratio == pytest.approx(pairs / updates, rel=0.05)
