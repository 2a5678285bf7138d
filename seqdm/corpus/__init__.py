"""Locate and read aligned text, as chunks of Arrow strings."""
