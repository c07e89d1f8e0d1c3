"""Many runs: statistics, reports and sweeps."""
