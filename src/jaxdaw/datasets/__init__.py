"""Datasets of past operation, read into arrays that agents can learn from."""
