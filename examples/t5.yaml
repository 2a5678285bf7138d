# For finetune.py. For another model, change both of its names, and the prefix.
seed_everything: 0
model:
  name: google-t5/t5-small
  learning_rate: 3.0e-4
data:
  source_lang: en
  target_lang: de
  train: data/train
  val: data/val
  test: data/test
  tokenization:
    pretrained: google-t5/t5-small
    source_prefix: "translate {source_language} to {target_language}: "
  batching:
    max_tokens: 1024
evaluator:
  output_dir: outputs
  metrics: [bleu, chrf]
trainer:
  default_root_dir: outputs
  max_epochs: 1
  num_sanity_val_steps: 0
