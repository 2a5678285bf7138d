"""The user's options: checked, and expanded into one `CorpusSpec` for each direction."""
