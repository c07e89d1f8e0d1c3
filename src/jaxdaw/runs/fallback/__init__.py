"""A run whose policy hands over to a rule outside the range that it was trained on. Training knows nothing of it."""
