"""Run a tokenizer over many texts at once, with its own library or with a quicker one."""
