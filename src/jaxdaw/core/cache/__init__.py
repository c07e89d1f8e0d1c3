"""Compiled programs, kept on disk from one process to the next.

`programs` looks them up, `dependencies`, `modules` and `describing` make their keys, and `entries` has the files.
"""
