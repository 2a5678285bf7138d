"""Change a pair afresh each epoch, as a pure function of seed, epoch and pair."""
