"""From SQL text to a plan. It is not trusted, and does no I/O."""
