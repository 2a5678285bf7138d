"""Run a tokenizer over many texts at once, with its own library or by an exact shortcut."""
