"""Find what is wrong with a corpus. Each check is a file, and `review.py` lists them."""
