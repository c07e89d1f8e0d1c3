"""Works with many runs at once: statistics, reports, comparisons and sweeps."""
