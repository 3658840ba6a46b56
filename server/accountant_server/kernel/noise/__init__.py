"""Exact noise, the threshold for private keys, and clipped sums of vectors."""
