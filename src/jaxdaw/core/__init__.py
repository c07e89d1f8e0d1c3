"""Spaces, the step types and pure maths."""
