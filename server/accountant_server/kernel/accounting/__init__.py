"""Budgets, policies and prices."""
