"""The parts of the table. Each is a function from the `Bench` to some rows."""
