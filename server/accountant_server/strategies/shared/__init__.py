"""Answers that draw on the same measurements: tables, periods, batches and running totals."""
