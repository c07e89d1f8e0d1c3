"""Memory tasks with the rules of POPGym 1.0.7 (Morad et al. 2023). A perfect episode scores 1."""
