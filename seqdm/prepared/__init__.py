"""Prepared data: keyed by content, written in shards, read through memory maps."""
