# A tree of at most 31 nodes for LavaGapS7 (the minigrid extra).
env: MiniGrid-LavaGapS7-v0
steps: 600_000
agent: {name: tree-search, envs: 16, islands: 1, episodes: 2, heats: 3, stage_ticks: 64}
