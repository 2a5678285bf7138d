"""Fine-tune any transformers model from a config, and export it with its tokenizer.

python examples/finetune.py fit --config examples/t5.yaml
python examples/finetune.py test --config examples/t5.yaml --model.name outputs/model
"""

from pathlib import Path
from typing import Any

import torch
import transformers
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from torch import Tensor

from seqdm import Batch, Evaluator, TranslationDataModule
from seqdm.hf import logits


class FineTuner(LightningModule):
    """`name` is a model on the hub or in a folder, causal or with an encoder."""

    def __init__(self, name: str, learning_rate: float = 1e-4, max_new_tokens: int = 128) -> None:
        super().__init__()
        has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = (
            transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
        )
        self.model = kind.from_pretrained(name, dtype=torch.float32).train()
        self.learning_rate, self.max_new_tokens = learning_rate, max_new_tokens

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule
        if data.vocab_size > self.model.get_input_embeddings().num_embeddings:
            self.model.resize_token_embeddings(data.vocab_size)
        # They are exported too, so that plain transformers stops where the Evaluator does.
        self.model.generation_config.update(
            eos_token_id=data.stop_ids, pad_token_id=data.pad_id, max_new_tokens=self.max_new_tokens
        )

    def forward(self, batch: Batch) -> Tensor:
        return logits(self.model, batch)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return batch.loss(self(batch))

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Any:
        outputs = self.predict_step(batch, batch_idx)
        return {"outputs": outputs, "losses": batch.row_losses(self(batch))}

    test_step = validation_step

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.model.generate(**batch.hf_inputs(generate=True), do_sample=False)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.learning_rate)
        steps = self.trainer.estimated_stepping_batches
        schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class CLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Evaluator, "evaluator")

    def after_fit(self) -> None:
        if self.trainer.is_global_zero:
            folder = Path(self.trainer.default_root_dir, "model")
            self.model.model.save_pretrained(folder)
            self.datamodule.save_tokenizer(folder)


if __name__ == "__main__":
    CLI(FineTuner, TranslationDataModule)
