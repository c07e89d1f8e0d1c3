# A tree for LavaGapS7, from a teacher (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-LavaGapS7-v0
