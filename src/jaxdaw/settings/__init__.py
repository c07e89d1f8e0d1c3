"""Frozen settings, their checks, presets and config files. Nothing here imports JAX."""
