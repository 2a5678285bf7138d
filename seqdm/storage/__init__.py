"""What seqdm stores: the cache, its keys, saved states, and arrays that a machine's ranks share."""
