"""Hold pairs out for validation, filter the training pairs, and find faults in a corpus."""
