"""Figures and tables for a paper, which set methods against tasks."""
