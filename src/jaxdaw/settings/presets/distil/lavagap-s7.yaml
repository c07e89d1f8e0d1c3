# A tree for LavaGapS7, from a teacher (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-LavaGapS7-v0
steps: 250_000
agent:
  teacher: {entropy_bonus: 0.03}
