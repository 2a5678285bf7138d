"""Put outputs in input order, score them and write them out."""
