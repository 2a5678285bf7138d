"""Serve one rank its share of each update, and know how far it is. Nothing here needs Lightning."""
