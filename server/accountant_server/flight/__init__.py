"""Arrow Flight SQL, which standard drivers speak."""
