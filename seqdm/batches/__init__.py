"""Gather stored ids as Pairs, and collate them in a layout."""
