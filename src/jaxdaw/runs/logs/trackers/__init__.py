"""Copies of a run's logs and pictures, for other tools to show."""
