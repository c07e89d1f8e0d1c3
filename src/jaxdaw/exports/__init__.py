"""Writes policies in forms that need no JAX, and checks that those act as the policies do."""
