"""Tandem DQN: the agent, its losses, its forks and its table."""
