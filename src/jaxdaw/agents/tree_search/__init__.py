"""Tree search chooses small trees by their return.

`agent` plays the trees in the compiled program, and `phases` decides on the host which of them play next.
"""
