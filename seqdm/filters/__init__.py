"""Decide which training pairs are kept. Each rule is a file, and `selection.py` lists them."""
