"""Tests a policy to failure: searches the ranges of scenarios for where it is behind a baseline or breaks a limit."""
