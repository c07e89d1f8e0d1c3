"""Gymnasium environments, stepped outside the compiled program."""
