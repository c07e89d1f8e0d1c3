# SYMPOL's published settings for Acrobot.
base: _paper.yaml
env: Acrobot-v1
agent:
  envs: 8
  rollout_ticks: 16
  epochs: 7
  gamma: 0.99
  gae_lambda: 0.95
  entropy_bonus: 0
  value_weight: 0.25
  normalise_advantages: false
  scale_by_bounds: true
  plateau_share: 0.05
  actor: {threshold_rate: 2.01e-4, feature_rate: 5.20e-2, leaf_rate: 5.37e-3, vote_rate: 2.74e-3}
  actor_optimiser: {learning_rate: 1.98e-3, halving_share: 0.15}
  critic_optimiser: {learning_rate: 3.55e-4}
