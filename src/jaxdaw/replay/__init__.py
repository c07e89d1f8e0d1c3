"""Storage for transitions, written and drawn in place."""
