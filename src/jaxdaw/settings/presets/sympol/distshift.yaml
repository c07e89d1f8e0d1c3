# A tree for DistShift1 (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-DistShift1-v0
