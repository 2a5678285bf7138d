"""Find what is wrong with a corpus, from its prepared data."""
