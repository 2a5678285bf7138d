# A few thousand pairs, with subword dropout. Name the files as for multi30k.yaml.
seed_everything: 0
data:
  class_path: seqdm.TranslationDataModule
  init_args:
    source_lang: de
    target_lang: en
    train: hf://bentrevett/multi30k:train[:6000]
    val: hf://bentrevett/multi30k:validation
    test: hf://bentrevett/multi30k:test
    tokenization:
      vocab_size: 3000
    batching:
      max_tokens: 1000
    augmentation:
      subword_dropout: 0.2
model:
  width: 128
  dropout: 0.1
  label_smoothing: 0.1
  learning_rate: 2.0e-3
  warmup_share: 0.2
evaluator:
  metrics: [bleu, chrf]
trainer:
  max_steps: 6000
  limit_val_batches: 0
  gradient_clip_val: 1.0
