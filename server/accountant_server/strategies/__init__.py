"""What to measure, and with what part of the cost. They see noisy values only."""
