"""A file's bytes to typed batches of values."""
