"""What agents measure and show of their policies. None of it changes what is learned."""
