# A tree of at most 31 nodes for LavaGapS7 (the minigrid extra).
base: _taught.yaml
env: MiniGrid-LavaGapS7-v0
steps: 1_600_000
agent:
  tolerance: 0.002
  envs: 16
  islands: 1
  population: 96
  heats: 5
  hard_starts: 4
  stage_ticks: 64
  # Crossing takes about 12 steps, and a tree that goes round in circles would take 196.
  episode_steps: 32
  shrink_share: 0.2
  teacher_share: 0.33
  rounds: 4
  samples: 8000
  teacher: {rollout_ticks: 64, gamma: 0.95, normalise_observations: false, entropy_bonus: 0.03, final_entropy_share: 0}
