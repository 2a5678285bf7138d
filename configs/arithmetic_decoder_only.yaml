# The 100 one-digit sums as rows of 10 for a decoder-only model.
seed_everything: 0
data:
  class_path: seqdm.ToyArithmeticDataModule
  init_args:
    repeat: 20
    batching:
      layout: decoder_only
      max_tokens: 500
model:
  encoder_layers: 0
evaluator:
  metrics: [exact_match]
trainer:
  max_epochs: 15
  log_every_n_steps: 10
