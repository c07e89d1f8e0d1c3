"""What PPO needs only for its options: a memory, and accumulated gradients."""
