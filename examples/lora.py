"""Teach a chat model to translate, with LoRA under seqdm.hf.Trainer.

python examples/lora.py data/train data/val --source_lang de --target_lang en
"""

import peft
import torch
import transformers
from jsonargparse import auto_cli

from seqdm import Batching, Filters, Tokenization, TranslationDataModule
from seqdm.hf import Trainer


def main(
    train: str,
    val: str,
    *,
    source_lang: str,
    target_lang: str,
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    output_dir: str = "outputs",
    max_steps: int = -1,
    max_new_tokens: int = 128,
) -> None:
    """Prints the scores before and after, and leaves the merged model in OUTPUT_DIR/model."""
    data = TranslationDataModule(
        source_lang=source_lang,
        target_lang=target_lang,
        train=train,
        val=val,
        corpus_defaults={"system": "You translate {source_language} into {target_language}."},
        tokenization=Tokenization(pretrained=name, chat_template=True),
        filters=Filters(max_length=512),
        batching=Batching(layout="decoder_only", max_tokens=1024),
    )
    args = transformers.Seq2SeqTrainingArguments(
        output_dir,
        num_train_epochs=1,
        max_steps=max_steps,
        learning_rate=1e-3,
        predict_with_generate=True,
        use_cpu=not torch.cuda.is_available(),
    )
    transformers.set_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    )
    trainer = Trainer(model=model, args=args, data=data, metrics=["bleu", "chrf"])

    print("Before:", trainer.evaluate(max_new_tokens=max_new_tokens))
    trainer.train()
    print("After:", trainer.evaluate(max_new_tokens=max_new_tokens))
    if trainer.is_world_process_zero():
        model.merge_and_unload().save_pretrained(f"{output_dir}/model")
        data.save_tokenizer(f"{output_dir}/model")


if __name__ == "__main__":
    auto_cli(main)
