"""Train, load, run and export tokenizers."""
