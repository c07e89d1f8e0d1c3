"""Compares runs on the same episodes, to say which is better, by how much, how surely, and where it is worse."""
