# A tree for Empty-Random-6x6, from a teacher (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-Empty-Random-6x6-v0
