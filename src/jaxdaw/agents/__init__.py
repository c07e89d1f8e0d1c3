"""One file per algorithm: its state, how it acts and how it learns."""
