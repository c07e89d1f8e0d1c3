# What the landers have in common.
base: _taught.yaml
agent:
  terms: 3
  tolerance: 0.002
  envs: 16
  islands: 1
  episodes: 2
  heats: 3
  stage_ticks: 128
  teacher_share: 0.12
  shrink_share: 0.25
  samples: 100_000
  teacher: {minibatches: 8, gamma: 0.995, gae_lambda: 0.97, final_entropy_share: 0}
steps: 5_000_000
