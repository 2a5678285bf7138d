"""Decide which pairs each batch of each update holds, from lengths alone. Start at planner.py."""
