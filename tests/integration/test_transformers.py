"""Real pretrained models, which are downloaded on first use."""

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer

from seqdm import Evaluator
from tests.harness import QUIET
from tests.support import module_of

transformers = pytest.importorskip("transformers")
T5, GPT2 = "google-t5/t5-small", "distilbert/distilgpt2"
PAIRS = [
    ("The house is small.", "Das Haus ist klein."),
    ("Two  dogs run through the tall grass, don't they?", "Zwei Hunde laufen durchs Gras, oder?"),
    ("It costs 5 € in Zürich.", "Es kostet 5 € in Zürich."),
    ("Good morning", "Guten Morgen"),
]
T5_PREFIX, GPT2_PREFIX, GPT2_SUFFIX = "translate English to German: ", "English: ", "\nGerman:\n"


class FineTune(LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch, _):
        inputs = batch.hf_inputs()
        del inputs["labels"]
        logits = self.model(**inputs).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, batch.labels.flatten(), reduction="sum")
        return loss * batch.loss_scale

    def predict_step(self, batch, _):
        inputs = batch.hf_inputs(generate=True)
        outputs = self.model.generate(**inputs, max_new_tokens=12, pad_token_id=batch.pad_id)
        return outputs[:, batch.source_ids.size(1) :] if batch.decoder_only else outputs

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 2e-4, fused=True)


def module_for(tokenization, **batching):
    batching = {"shuffle": False, **batching}
    return module_of(PAIRS, predict="train", tokenization=tokenization, batching=batching)


def check(module, model, theirs):
    [batch] = module.train_dataloader()
    ours = batch.hf_inputs()
    for key in ("input_ids", "attention_mask", "labels"):
        assert ours[key].equal(theirs[key]), key
    before = model.eval()(**ours).loss.item()
    assert before == pytest.approx(model(**theirs).loss.item(), rel=1e-6)

    model.get_input_embeddings().requires_grad_(False)  # half the weights, and of the time
    evaluator = Evaluator()
    trainer = Trainer(max_steps=6, callbacks=[evaluator], **QUIET)
    trainer.fit(FineTune(model), module)
    assert model(**ours).loss.item() < before / 2
    trainer.predict(FineTune(model), module)
    assert evaluator.outputs["predict"][0] == PAIRS[0][1]


def test_t5():
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    module = module_for({"pretrained": T5, "source_prefix": T5_PREFIX})
    assert (module.bos_id, module.eos_id, module.pad_id) == (None, 1, 0)
    assert not {0, 1} & set(module.encode(["a </s> b<pad>"])[0])
    rows = [tokenizer(T5_PREFIX + source, text_target=target) for source, target in PAIRS]
    check(module, model, transformers.DataCollatorForSeq2Seq(tokenizer, model)(rows))


def test_gpt2():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>")
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    options = {"pretrained": GPT2, "source_prefix": GPT2_PREFIX, "source_suffix": GPT2_SUFFIX}
    module = module_for(options, layout="decoder_only")
    assert module.pad_id == module.eos_id == 50256
    rows = []
    for source, target in PAIRS:
        prompt = GPT2_PREFIX + source + GPT2_SUFFIX
        row, size = tokenizer(prompt + target + "<|endoftext|>"), len(tokenizer.encode(prompt))
        rows.append({**row, "labels": [-100] * size + row["input_ids"][size:]})
    check(module, model, transformers.DataCollatorForSeq2Seq(tokenizer)(rows))


@pytest.mark.parametrize("name", [T5, GPT2])
@pytest.mark.usefixtures("without_stops")
def test_ids_equal_the_models_own_on_real_text(name, public_data):
    lines = [
        line
        for lang in ("eng", "deu", "jpn")
        for line in (public_data / f"ntrex/news.{lang}").read_text("utf-8").split("\n")[:-1]
    ]
    options = {"tokenization": {"pretrained": name}, "batching": {"max_tokens": 8192}}
    module = module_of([(line, "x") for line in lines], val="train", **options)
    expected = transformers.AutoTokenizer.from_pretrained(name)(lines, add_special_tokens=False)
    for batch in module.val_dataloader():
        for row, index in enumerate(batch.indices.tolist()):
            ids = batch.source_ids[row, : batch.source_lengths[row] - 1].tolist()
            assert ids == expected["input_ids"][index]
