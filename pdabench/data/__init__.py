"""Private. Splits, their cache, the files they are read from, and batches."""
