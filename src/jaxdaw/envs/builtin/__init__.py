"""Environments that ship with jaxdaw and compile into the training program."""
