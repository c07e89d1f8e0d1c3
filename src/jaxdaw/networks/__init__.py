"""Networks. Each takes a batch of observations."""
