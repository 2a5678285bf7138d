"""The readers. Each turns one file format into chunks of pairs, and `tables.py` lists them."""
