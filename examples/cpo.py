"""Contrastive preference optimization (Xu et al. 2024) of an encoder-decoder model.

The table has a column for each language, and the worse translations in a column `rejected`:

    python examples/cpo.py pairs.jsonl --source_lang en --target_lang de
"""

from typing import Any

import torch
import transformers
from jsonargparse import auto_cli

from seqdm import Batch, Batching, Corpus, Tokenization, TranslationDataModule
from seqdm.hf import Trainer

BETA = 0.1


class CPOTrainer(Trainer):
    def batch_loss(self, model: Any, batch: Batch) -> torch.Tensor:
        better, worse = self.logits(model, batch), self.logits(model, batch.rejected)
        margins = batch.rejected.row_losses(worse) - batch.row_losses(better)
        losses = -torch.nn.functional.logsigmoid(BETA * margins)[batch.indices >= 0]
        return losses.sum() * batch.pair_scale + batch.loss(better)


def main(
    table: str,
    *,
    source_lang: str,
    target_lang: str,
    name: str = "google-t5/t5-small",
    prefix: str = "translate {source_language} to {target_language}: ",
    output_dir: str = "outputs",
) -> None:
    """Leaves the model and its tokenizer in OUTPUT_DIR."""
    data = TranslationDataModule(
        source_lang=source_lang,
        target_lang=target_lang,
        train=Corpus(table, rejected="rejected"),
        tokenization=Tokenization(pretrained=name, source_prefix=prefix),
        batching=Batching(max_tokens=2048, tokens_per_update=2000),
    )
    args = transformers.TrainingArguments(
        output_dir, num_train_epochs=1, learning_rate=1e-4, use_cpu=not torch.cuda.is_available()
    )
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    trainer = CPOTrainer(model=model, args=args, data=data)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    auto_cli(main)
