"""A simulator that is fitted to a plant's log: its model, how that is fitted, its environment and its folder."""
