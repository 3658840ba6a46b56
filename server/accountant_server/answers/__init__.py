"""From noisy values to a table with intervals."""
