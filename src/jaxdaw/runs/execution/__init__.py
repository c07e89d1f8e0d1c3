"""From a config to compiled programs, and the seeds, devices and drivers that run them."""
