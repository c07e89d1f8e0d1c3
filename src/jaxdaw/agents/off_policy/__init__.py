"""Agents that learn from batches of single steps, which come from their own replay or from a dataset."""
