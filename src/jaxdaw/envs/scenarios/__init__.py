"""Environments that draw a scenario, and values for its ranges, at each reset."""
