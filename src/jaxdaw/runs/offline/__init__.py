"""Runs that learn from a log: opening it, and judging a policy by it."""
