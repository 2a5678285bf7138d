"""Drive a loader from Lightning's Trainer."""
