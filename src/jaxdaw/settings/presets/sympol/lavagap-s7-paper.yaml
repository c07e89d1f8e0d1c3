# SYMPOL's published settings for LavaGapS7.
base: _paper.yaml
env: MiniGrid-LavaGapS7-v0
agent:
  envs: 7
  rollout_ticks: 16
  epochs: 4
  gamma: 0.99
  gae_lambda: 0.9
  entropy_bonus: 0.1
  value_weight: 0.5
  normalise_advantages: true
  minibatch_size: 32
  plateau_share: 0.05
  actor: {threshold_rate: 5.84e-4, feature_rate: 6.59e-4, leaf_rate: 7.95e-3, vote_rate: 5.79e-4}
  actor_optimiser: {learning_rate: 2.21e-3, halving_share: 0.15}
  critic_optimiser: {learning_rate: 1.13e-3}
