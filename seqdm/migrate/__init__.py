"""All that seqdm knows of its older releases: their states, their orders and their caches.

Nothing here rewrites what a user has stored. Only the drivers import this package: `pipeline.py`,
`resume.py` and `datamodule.py`.
"""
