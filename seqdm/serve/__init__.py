"""Serve one rank its share of each update. Nothing here needs Lightning."""
