# SYMPOL's published settings for LavaGapS5.
base: _paper.yaml
env: MiniGrid-LavaGapS5-v0
agent:
  envs: 16
  rollout_ticks: 64
  epochs: 5
  gamma: 0.95
  gae_lambda: 0.9
  entropy_bonus: 0.1
  value_weight: 0.25
  normalise_advantages: true
  plateau_share: 0.05
  actor: {threshold_rate: 5.81e-3, feature_rate: 1.23e-2, leaf_rate: 8.68e-3, vote_rate: 5.49e-2}
  actor_optimiser: {learning_rate: 4.74e-3, halving_share: 0.15}
  critic_optimiser: {learning_rate: 6.09e-4}
