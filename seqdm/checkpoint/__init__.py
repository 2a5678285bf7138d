"""What a saved run holds, how a run goes on from it, and all that knows of older releases."""
