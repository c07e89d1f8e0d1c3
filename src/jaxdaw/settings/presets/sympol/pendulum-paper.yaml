# SYMPOL's published settings for Pendulum.
base: _paper.yaml
env: Pendulum-v1
agent:
  envs: 15
  rollout_ticks: 16
  epochs: 7
  gamma: 0.999
  gae_lambda: 0.8
  entropy_bonus: 0.1
  value_weight: 0.75
  normalise_advantages: true
  initial_std: 0.5  # Actions are learned in units of 2.
  scale_by_bounds: true
  actor: {threshold_rate: 2.31e-4, feature_rate: 9.86e-3, leaf_rate: 3.205e-3, vote_rate: 2.17e-2}
  actor_optimiser: {learning_rate: 1.54e-4}
  critic_optimiser: {learning_rate: 3.29e-4}
