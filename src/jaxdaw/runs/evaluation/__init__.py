"""Playing episodes with a policy, for scores and GIFs."""
