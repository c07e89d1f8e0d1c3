"""Logs of past operation, as arrays that agents can learn from."""
