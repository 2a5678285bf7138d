"""Put a model's outputs in input order, score them and write them out.

A `Scorer` does that for one corpus, in any loop. It reads what a step returns with results.py, and
scores it with metrics.py. The `Evaluator` callback feeds a Scorer for each corpus under Lightning.
"""
