"""Train or load a tokenizer, and turn text into flat ids and lengths."""
