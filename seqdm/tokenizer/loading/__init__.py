"""Load a tokenizer that exists already: pretrained, listed in a file, or in a checkpoint."""
