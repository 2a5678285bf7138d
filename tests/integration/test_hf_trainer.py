"""seqdm.hf.Trainer takes the Lightning Trainer's steps, and gives the Evaluator's scores."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer

from seqdm import Corpus, Evaluator, SeqdmError
from tests.examples import write_data
from tests.extras import transformers
from tests.harness import QUIET
from tests.processes import on_ranks
from tests.support import make_module

hf = import_module("seqdm.hf")  # after `tests.extras`, which skips this module without transformers
PLAIN_SGD = {
    "optim": "sgd",
    "learning_rate": 0.1,
    "lr_scheduler_type": "constant",
    "max_grad_norm": 0,
}
pytestmark = pytest.mark.xdist_group("loops")


@pytest.fixture(autouse=True)
def corpus():
    write_data()


def module_of(layout="encoder_decoder", batching=None, **options):
    batching = {"layout": layout, "max_tokens": 200} | (batching or {"tokens_per_update": 500})
    usual = {"val": "data/val", "filters": {"max_length": 40}}
    return make_module(**{"train": "data/train"} | usual | options, batching=batching)


def model_of(module, layout="encoder_decoder"):
    torch.manual_seed(0)
    ids = {
        "vocab_size": module.vocab_size,
        "bos_token_id": module.bos_id,
        "eos_token_id": module.eos_id,
    }
    if layout == "decoder_only":
        rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
        config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, **rates, **ids)
        return transformers.GPT2LMHeadModel(config).double()
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = transformers.BartConfig(
        d_model=8,
        dropout=0,
        pad_token_id=module.pad_id,
        decoder_start_token_id=module.bos_id,
        forced_eos_token_id=None,
        **{
            f"{part}_{name}": size
            for part in ("encoder", "decoder")
            for name, size in sizes.items()
        },
        **ids,
    )
    return transformers.BartForConditionalGeneration(config).double()


def trainer_of(module, layout="encoder_decoder", options=None, **arguments):
    usual = {"use_cpu": True, "num_train_epochs": 2, "disable_tqdm": True} | PLAIN_SGD
    args = transformers.Seq2SeqTrainingArguments("runs", **usual | arguments)
    return hf.Trainer(model=model_of(module, layout), args=args, data=module, **options or {})


class Lit(LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch, _):
        return batch.loss(hf.Trainer.logits(self.model, batch))

    def validation_step(self, batch, *_):
        outputs = self.model.generate(**batch.hf_inputs(generate=True), max_new_tokens=40)
        return {
            "outputs": outputs,
            "losses": batch.row_losses(hf.Trainer.logits(self.model, batch)),
        }

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_lightning(module, layout="encoder_decoder", **options):
    lit, evaluator = Lit(model_of(module, layout)), Evaluator(metrics=["chrf"])
    Trainer(max_epochs=2, callbacks=[evaluator], **QUIET, **options).fit(lit, module)
    return lit.model.state_dict(), evaluator


def assert_same(weights, expected):
    assert max((weights[name] - expected[name]).abs().max() for name in expected) < 1e-9


class StopAfterTwo(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = control.should_save = state.global_step == 2


def train_on_ranks(layout, resume):
    options = {"metrics": ["chrf"], "callbacks": [] if resume else [StopAfterTwo()]}
    trainer = trainer_of(module_of(layout), layout, options, predict_with_generate=True)
    trainer.train(resume_from_checkpoint=resume)
    scores = trainer.evaluate(max_new_tokens=40)
    if trainer.is_world_process_zero():
        torch.save([trainer.model.state_dict(), scores], "result.pt")
    torch.distributed.barrier()


@pytest.mark.parametrize(("layout", "ranks"), [("encoder_decoder", 2), ("decoder_only", 3)])
def test_two_processes_stopped_in_mid_epoch_end_as_lightning_does(layout, ranks):
    expected, evaluator = with_lightning(module := module_of(layout), layout)
    assert len(module.loader()) > 2 * module.loader().accumulation > 4
    on_ranks(2, train_on_ranks, layout, False)
    assert [path.name for path in Path("runs").glob("checkpoint-*")] == ["checkpoint-2"]
    on_ranks(ranks, train_on_ranks, layout, True)
    weights, scores = torch.load("result.pt")
    assert_same(weights, expected)
    assert scores["eval_loss"] == pytest.approx(evaluator.scores["val_loss"])
    assert scores["eval_chrf"] == pytest.approx(evaluator.scores["val_chrf"])
    assert Path("runs/val.de-en.txt").read_bytes().count(b"\n") == 7


def test_the_arguments_accumulation_counts_and_an_epochs_end_is_resumed():
    def module():
        return module_of(batching={"max_tokens": 200})

    expected, _ = with_lightning(module(), accumulate_grad_batches=3)
    first = trainer_of(module(), gradient_accumulation_steps=3, save_strategy="epoch")
    first.train()
    assert_same(first.model.state_dict(), expected)
    second = trainer_of(module(), gradient_accumulation_steps=3)
    second.train(f"runs/checkpoint-{first.state.global_step // 2}")
    assert_same(second.model.state_dict(), expected)
    with pytest.raises(SeqdmError, match="seed"):
        trainer_of(
            module_of(batching={"max_tokens": 200}, seed=1), gradient_accumulation_steps=3
        ).train(True)


def test_the_best_model_by_the_mean_score_is_loaded_and_saved_with_its_tokenizer():
    val = ["data/val", Corpus("data/test", name="other")]
    module = module_of(val=val, test="data/test", predict="data/test.de")
    trainer = trainer_of(
        module,
        options={"metrics": ["chrf"]},
        predict_with_generate=True,
        generation_max_length=40,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        metric_for_best_model="eval_loss",
        greater_is_better=True,  # so that the best is not the last
    )
    trainer.train()
    first, last = (one for one in trainer.state.log_history if "eval_chrf" in one)
    assert first["eval_chrf"] == pytest.approx(
        (first["eval_chrf/de-en"] + first["eval_chrf/other"]) / 2
    )
    written = json.loads(Path("runs/val.other.scores.json").read_text())["scores"]
    assert written == pytest.approx({name: first[f"eval_{name}/other"] for name in written})
    tested = trainer.predict()
    assert tested.metrics["test_loss"] == pytest.approx(first["eval_loss/other"])
    assert tested.metrics["test_loss"] > last["eval_loss/other"]
    assert trainer.predict("predict").predictions == tested.predictions
    trainer.save_model("saved")
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    assert theirs("kan lost")["input_ids"] == module.collate(["kan lost"]).source_ids[0].tolist()


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        ({}, {"per_device_train_batch_size": 32}, "max_tokens"),
        ({}, {"gradient_accumulation_steps": 50}, "gradient_accumulation_steps=50 conflicts"),
        ({}, {"data_seed": 0}, "module's `seed`"),
        ({}, {"dataloader_num_workers": 2}, "Loading"),
        ({}, {"options": {"compute_metrics": len}}, "`metrics`"),
        ({}, {"metric_for_best_model": "bleu"}, "predict_with_generate"),
        ({}, {"layout": "decoder_only"}, "does not suit"),
        ({"val_every_n_updates": 5}, {}, "eval_steps=5"),
        ({"val": None}, {"eval_strategy": "epoch"}, "needs a val split"),
        ({"train": Corpus("data/train", rejected="data/train.fr")}, {}, "Override batch_loss"),
    ],
)
def test_what_conflicts_with_the_module_is_refused(module, arguments, message):
    with pytest.raises(SeqdmError, match=message):
        trainer_of(module_of(**module), **arguments).train()


def test_what_is_not_confirmed_or_cannot_be_resumed_is_refused():
    module = module_of()
    args = transformers.TrainingArguments("runs", use_cpu=True, max_steps=1)
    with pytest.raises(SeqdmError, match="torchrun"):
        hf.Trainer(torch.nn.DataParallel(model_of(module)), args, data=module)
    with pytest.raises(SeqdmError, match="holds no checkpoint"):
        trainer_of(module).train(True)
    trainer_of(module, max_steps=1).train()
    shutil.move("runs/checkpoint-1/seqdm_state.json", ".")
    with pytest.raises(SeqdmError, match="place in the data is unknown"):
        trainer_of(module).train(True)


def test_a_causal_models_limit_counts_new_tokens_and_its_stop_ids_are_saved():
    chat = "{% for m in messages %}{{ m.content }}<turn>{% endfor %}"
    tokenization = {"vocab_size": 330, "special_tokens": ["<turn>"], "chat_template": chat}
    module = module_of("decoder_only", test="data/test", tokenization=tokenization)
    trainer = trainer_of(
        module, "decoder_only", predict_with_generate=True, generation_max_length=2
    )
    assert trainer.predict().predictions == trainer.predict(max_new_tokens=2).predictions
    trainer.save_model("saved")
    assert transformers.GenerationConfig.from_pretrained("saved").eos_token_id == module.stop_ids
    assert len(module.stop_ids) == 2


def test_loggers_get_the_modules_settings_and_the_arguments_can_still_be_saved():
    class Logger(transformers.TrainerCallback):
        def on_train_begin(self, args, *_, **__):
            self.logged = json.loads(args.to_json_string())

    logger = Logger()
    trainer = trainer_of(module_of(), options={"callbacks": [logger]}, max_steps=1, save_steps=1)
    trainer.train()
    assert logger.logged["seqdm"]["batching"]["tokens_per_update"] == 500
    assert logger.logged["learning_rate"] == 0.1
    assert Path("runs/checkpoint-1/training_args.bin").is_file()


def test_changed_text_goes_on_from_a_fresh_epoch_with_the_checkpoints_tokenizer():
    first = trainer_of(module_of(), options={"callbacks": [StopAfterTwo()]})
    first.train()
    vocabulary = first.data.state_dict()["vocabulary"]
    source = Path("data/train.de")
    source.write_text(source.read_text("utf-8").replace("a", "ä"), "utf-8")

    def resumed(**options):
        args = transformers.TrainingArguments("runs", use_cpu=True, num_train_epochs=2, **PLAIN_SGD)
        trainer = hf.Trainer(model_of(first.data), args, data=module_of(**options))
        assert trainer.data.state_dict()["vocabulary"] != vocabulary
        trainer.train(resume_from_checkpoint=True)
        return trainer

    with pytest.raises(SeqdmError, match=r"data is .* on_mismatch='new_epoch'"):
        resumed()
    with pytest.warns(UserWarning, match="from a fresh epoch"):
        second = resumed(on_mismatch="new_epoch")
    assert second.data.state_dict()["vocabulary"] == vocabulary
    loader = second.data.loader()
    assert second.state.global_step == 2 + len(loader) // loader.accumulation
