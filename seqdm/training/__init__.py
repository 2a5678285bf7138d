"""Serving, resuming and scoring inside a Lightning Trainer."""
