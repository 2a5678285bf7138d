"""Change training's rows afresh each epoch. A change is a file, and `augmenter.py` lists it."""
