"""Small tasks and a small model that exercise the data layer through its public API."""
