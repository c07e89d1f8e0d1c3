# A tree for LavaGapS7 (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-LavaGapS7-v0
