"""Evaluation is of the model and the loss that are trained, and can be repeated."""

import json
from pathlib import Path

import pytest
import torch

from seqdm import Corpus
from tests.examples import write_data
from tests.integration.test_hf_trainer import hf, model_of, module_of, trainer_of, transformers
from tests.processes import on_ranks
from tests.support import read_json

CHAT = "{% for m in messages %}{{ m.content }}<turn>{% endfor %}"
CHAT_TOKENS = {"vocab_size": 330, "special_tokens": ["<turn>"], "chat_template": CHAT}


@pytest.fixture(autouse=True)
def corpus():
    write_data(train=30)


def arguments(**given):
    return transformers.TrainingArguments("runs", use_cpu=True, max_steps=1, **given)


@pytest.mark.parametrize("tag", [None, "<to>"])
@pytest.mark.parametrize("beams", [1, 2])
def test_a_decoder_starts_as_in_training_whatever_the_models_config_says(tag, beams):
    module = module_of(corpus_defaults={"target_tag": tag})
    model, batch = model_of(module), module.collate(["kan", "lost"])
    model.generation_config.decoder_start_token_id = 7
    outputs = model.generate(**batch.hf_inputs(generate=True), max_new_tokens=1, num_beams=beams)
    assert outputs[:, :-1].equal(batch.target_ids)


def test_a_model_from_model_init_is_saved_with_the_stop_ids():
    module = module_of("decoder_only", tokenization=CHAT_TOKENS)
    trainer = hf.Trainer(
        args=arguments(), data=module, model_init=lambda: model_of(module, "decoder_only")
    )
    trainer.train()
    assert read_json("runs/checkpoint-1/generation_config.json")["eos_token_id"] == module.stop_ids
    assert trainer.model.generation_config.eos_token_id == module.stop_ids


@pytest.mark.parametrize(
    ("name", "given", "greater"),
    [
        ("eval_loss/other", None, False),
        ("eval_ter", None, False),
        ("edits/other", None, False),
        ("eval_bleu/gloss", None, True),
        ("eval_bleu", False, False),
    ],
)
def test_the_best_score_is_in_the_metrics_own_direction(name, given, greater):
    options = {"metrics": {"bleu": "bleu", "ter": "ter", "edits": "ter"}}
    best = {"metric_for_best_model": name, "greater_is_better": given}
    assert trainer_of(module_of(), options=options, **best).args.greater_is_better is greater


class Preferring(hf.Trainer):
    def batch_loss(self, model, batch):
        better, worse = (one.row_losses(self.logits(model, one)) for one in (batch, batch.rejected))
        losses = -torch.nn.functional.logsigmoid(0.1 * (worse - better))[batch.indices >= 0]
        return losses.sum() * batch.pair_scale + worse.sum() * batch.rejected.loss_scale


def preferences(name):
    return Corpus(f"data/{name}", rejected=f"data/{name}.fr", name=name)


def preferring(train, val, max_tokens=200):
    module = module_of(
        train=train,
        val=val,
        batching={"max_tokens": max_tokens},
        filters={"drop_overlap": False, "drop_leaks": False},
        tokenization={"pretrained": "tokenizer"},
    )
    return Preferring(model_of(module), arguments(), data=module)


def evaluate_preferences():
    val = [preferences("val"), preferences("test"), Corpus("data/news", name="plain")]
    with pytest.warns(UserWarning, match="plain is the cross-entropy"):
        scores = preferring(preferences("train"), val).evaluate()
    Path("scores.json").write_text(json.dumps(scores))


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_overridden_loss_is_evaluated_as_if_the_split_were_one_update(ranks):
    module_of().save_tokenizer("tokenizer")
    on_ranks(ranks, evaluate_preferences) if ranks > 1 else evaluate_preferences()
    scores = read_json("scores.json")
    for name, corpora in {"eval_loss/val": ["val"], "eval_loss": ["val", "test"]}.items():
        trainer = preferring(list(map(preferences, corpora)), None, max_tokens=9000)
        [update] = trainer.data.loader()
        assert scores[name] == pytest.approx(trainer.batch_loss(trainer.model, update).item())
    assert scores["eval_loss/plain"] == read_json("runs/val.plain.scores.json")["scores"]["loss"]


def test_evaluation_samples_only_if_it_is_asked_to():
    def repeats(trainer, **options):
        trainer.model.generation_config.do_sample = True
        first, second = (trainer.predict("val", max_new_tokens=4, **options) for _ in range(2))
        return first.predictions == second.predictions

    module, sampling = module_of(), transformers.GenerationConfig(do_sample=True)
    assert repeats(trainer_of(module))
    assert not repeats(trainer_of(module), do_sample=True)
    assert not repeats(trainer_of(module), generation_config=sampling)
    assert not repeats(trainer_of(module, generation_config=sampling))


def test_conversations_beside_pairs_count_only_in_the_loss():
    talk = [{"role": "user", "content": "kan"}, {"role": "assistant", "content": "lost"}]
    Path("talks.jsonl").write_text(json.dumps({"messages": talk}))
    val = ["data/val", Corpus("talks.jsonl", messages="messages", name="talks")]
    module = module_of("decoder_only", val=val, tokenization=CHAT_TOKENS)
    options = {"metrics": {"lines": lambda outputs, references: len(outputs)}}
    scores = trainer_of(module, "decoder_only", options).evaluate(max_new_tokens=1)
    assert (scores["eval_lines"], scores["eval_lines/talks"]) == (7, 1)
    assert scores["eval_loss"] != scores["eval_loss/de-en"]


class TwoPoints(torch.optim.SGD):
    """Like a schedule-free optimizer, it trains at other weights than those that are to be used."""

    training = False

    def train(self, mode=True):
        for parameter in self.param_groups[0]["params"]:
            parameter.data *= 2.0 ** (mode - self.training)
        self.training = mode

    def eval(self):
        self.train(False)


@pytest.mark.parametrize("best", [False, True])
def test_a_schedule_free_optimizers_own_weights_are_scored_and_saved(best):
    module = module_of()
    model = model_of(module)
    before = hf.Trainer(model, arguments(), data=module).evaluate()["eval_loss"]
    args = arguments(eval_strategy="steps", eval_steps=1, save_steps=1, load_best_model_at_end=best)
    args.max_steps, args.eval_strategy = 2, args.eval_strategy if best else "no"
    optimizers = TwoPoints(model.parameters(), lr=0), None
    trainer = hf.Trainer(model, args, data=module, optimizers=optimizers)
    trainer.train()
    trainer.optimizer.train()
    assert trainer.evaluate()["eval_loss"] == before
    saved = type(model).from_pretrained("runs/checkpoint-1")
    assert hf.Trainer(saved, arguments(), data=module).evaluate()["eval_loss"] == before


def test_bf16_full_eval_casts_the_model():
    trainer = trainer_of(module_of(), bf16_full_eval=True)
    trainer.evaluate()
    assert trainer.model.dtype == torch.bfloat16


def test_the_model_is_back_in_training_mode_after_an_error():
    trainer = trainer_of(module_of())
    with pytest.raises(ValueError, match="no_such_option"):
        trainer.evaluate(no_such_option=1)
    assert trainer.model.training
