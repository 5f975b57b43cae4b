"""Feature extractors, and the store that caches and batches their work."""
