"""What agents share: their protocol and hooks, paces, exploration and Q-learning."""
