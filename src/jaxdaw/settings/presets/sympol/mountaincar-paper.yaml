# SYMPOL's published settings for MountainCar.
base: _paper.yaml
env: MountainCar-v0
agent:
  envs: 9
  rollout_ticks: 16
  epochs: 6
  gamma: 0.95
  gae_lambda: 0.8
  entropy_bonus: 0.2
  value_weight: 0.75
  normalise_advantages: false
  plateau_share: 0.05
  actor: {threshold_rate: 3.48e-4, feature_rate: 1.39e-4, leaf_rate: 2.02e-3, vote_rate: 1.39e-2}
  actor_optimiser: {learning_rate: 4.10e-4, halving_share: 0.15}
  critic_optimiser: {learning_rate: 7.58e-4}
