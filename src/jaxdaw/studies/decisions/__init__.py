"""Runs on the same episodes: which is better, by how much, how surely, and where it is worse."""
