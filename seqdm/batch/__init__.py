"""Take rows of ids out of the stores, and pad them into batches."""
