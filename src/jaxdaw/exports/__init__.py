"""Policies in forms that need no JAX."""
