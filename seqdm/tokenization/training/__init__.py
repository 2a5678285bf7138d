"""Train a tokenizer on the training text."""
