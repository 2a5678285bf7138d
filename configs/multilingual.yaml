# Multi30k in all 12 directions among four languages, small enough for a CPU. It reads
# data/train.en, data/train.de and so on. For another folder, add
#   --data.train DIR/train --data.val DIR/val --data.test DIR/test
seed_everything: 0
data:
  class_path: seqdm.TranslationDataModule
  init_args:
    source_lang: [en, de, fr, cs]
    target_lang: [en, de, fr, cs]
    train: data/train
    val: data/val
    test: data/test
    corpus_defaults:
      tag: <2{target_lang}>
    tokenization:
      vocab_size: 6000
    batching:
      max_tokens: 1000
    val_every_n_updates: 2500
model:
  width: 192
  encoder_layers: 3
  decoder_layers: 2
  label_smoothing: 0.1
  learning_rate: 2.0e-3
  warmup_share: 0.2
evaluator:
  metrics: [bleu, chrf]
trainer:
  max_steps: 7500
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        monitor: val_bleu  # the mean over the directions
        mode: max
