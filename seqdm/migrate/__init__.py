"""All that seqdm knows of its older releases: their states, their orders and their caches.

Nothing here rewrites what a user has stored. Only `pipeline.py` and `resume.py` import it.
"""
