"""Turn a corpus's text into ids, and store them in the cache."""
