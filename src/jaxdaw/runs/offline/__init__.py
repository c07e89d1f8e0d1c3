"""Offline RL: opening the dataset of a run, and estimating the value of a policy from it."""
