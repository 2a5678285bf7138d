"""What was done to the data, and what training will make of it."""
