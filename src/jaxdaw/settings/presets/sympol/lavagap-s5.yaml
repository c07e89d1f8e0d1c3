# A tree for LavaGapS5 (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-LavaGapS5-v0
