# What the landers have in common.
agent:
  name: tree-search
  terms: 3
  envs: 16
  islands: 1
  episodes: 2
  heats: 3
  stage_ticks: 128
  teacher_share: 0.25
  teacher: {minibatches: 8, gamma: 0.995, gae_lambda: 0.97, final_entropy_share: 0}
steps: 1_200_000
