# WMT14 German to English with the Transformer paper's vocabulary and update size.
# The accumulation follows from the number of devices.
seed_everything: 0
data:
  class_path: seqdm.TranslationDataModule
  init_args:
    source_lang: de
    target_lang: en
    train: hf://wmt/wmt14/de-en:train
    val: hf://wmt/wmt14/de-en:validation
    test: hf://wmt/wmt14/de-en:test
    val_every_n_updates: 5000
    tokenization:
      vocab_size: 37000
    batching:
      max_tokens: 4096
      tokens_per_update: 25000
      heaviest_first: true
model:
  width: 512
  heads: 8
  encoder_layers: 6
  decoder_layers: 6
  dropout: 0.1
  label_smoothing: 0.1
  learning_rate: 7.0e-4
  warmup_share: 0.04
evaluator:
  metrics: [bleu, chrf]
trainer:
  max_steps: 100000
