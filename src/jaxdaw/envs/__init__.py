"""Environments: built in, compiled from other packages, or stepped on the host."""
