# The 100 one-digit sums. Set digits to 2 or more for problems that validation has never seen.
seed_everything: 0
data:
  class_path: seqdm.ToyArithmeticDataModule
  init_args:
    digits: 1
    repeat: 20
    batching:
      max_tokens: 250
evaluator:
  metrics: [exact_match]
trainer:
  max_epochs: 15
  log_every_n_steps: 10
