# Multi30k German to English, small enough for a CPU. For local files, add
#   --data.train DIR/train --data.val DIR/val --data.test DIR/test
seed_everything: 0
data:
  class_path: seqdm.TranslationDataModule
  init_args:
    source_lang: de
    target_lang: en
    train: hf://bentrevett/multi30k:train
    val: hf://bentrevett/multi30k:validation
    test: hf://bentrevett/multi30k:test
    tokenization:
      vocab_size: 4000
    batching:
      max_tokens: 1000
model:
  width: 192
  encoder_layers: 3
  decoder_layers: 2
  dropout: 0.1
  label_smoothing: 0.1
  learning_rate: 2.0e-3
  warmup_share: 0.2
evaluator:
  metrics: [bleu, chrf]
trainer:
  max_epochs: 6
  check_val_every_n_epoch: 6
  gradient_clip_val: 1.0
  callbacks:
    # Lightning would otherwise save only after a validation.
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        save_on_train_epoch_end: true
