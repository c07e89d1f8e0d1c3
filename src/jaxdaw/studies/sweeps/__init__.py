"""Trains many runs from one file: grids and searches, on this machine or a Ray cluster."""
