# SYMPOL's published settings for MountainCarContinuous.
base: _paper.yaml
env: MountainCarContinuous-v0
agent:
  envs: 5
  rollout_ticks: 16
  epochs: 2
  gamma: 0.999
  gae_lambda: 0.99
  entropy_bonus: 0.5
  value_weight: 0.5
  normalise_advantages: false
  minibatch_size: 32
  plateau_share: 0.05
  actor: {threshold_rate: 1.16e-4, feature_rate: 1.02e-4, leaf_rate: 2.85e-2, vote_rate: 1.23e-4}
  actor_optimiser: {learning_rate: 9.43e-2, halving_share: 0.15}
  critic_optimiser: {learning_rate: 2.06e-3}
