# SYMPOL's published settings for Empty-Random-6x6.
base: _paper.yaml
env: MiniGrid-Empty-Random-6x6-v0
agent:
  envs: 14
  rollout_ticks: 16
  epochs: 8
  gamma: 0.9
  gae_lambda: 0.99
  entropy_bonus: 0.1
  value_weight: 0.5
  normalise_advantages: true
  actor: {threshold_rate: 9.25e-4, feature_rate: 6.30e-4, leaf_rate: 2.65e-3, vote_rate: 6.34e-2}
  actor_optimiser: {learning_rate: 4.34e-2}
  critic_optimiser: {learning_rate: 6.61e-4}
