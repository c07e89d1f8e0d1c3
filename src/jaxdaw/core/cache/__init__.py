"""Compiled programs, kept on disk from one process to the next.

`programs` looks them up, `dependencies`, `modules` and `describing` make their keys, `executables` turns them into
bytes, and `entries` has the files.
"""
