"""Tree search chooses small trees by their return.

`agent` plays the trees in the compiled program, and `search` decides on the host which of them play next.
"""
