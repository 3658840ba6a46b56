"""A study's statistics: regressions, and intervals that allow for sampling error."""
