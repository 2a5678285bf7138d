"""Load a tokenizer that exists already: a pretrained one, or another toolkit's vocabulary."""
