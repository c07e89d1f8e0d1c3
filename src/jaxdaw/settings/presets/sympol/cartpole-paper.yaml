# SYMPOL's published settings for CartPole.
base: _paper.yaml
env: CartPole-v1
agent:
  envs: 7
  rollout_ticks: 64
  epochs: 7
  gamma: 0.99
  gae_lambda: 0.95
  entropy_bonus: 0.2
  value_weight: 0.5
  normalise_advantages: false
  scale_by_bounds: true
  plateau_share: 0.05
  actor: {threshold_rate: 2.22e-4, feature_rate: 2.55e-2, leaf_rate: 1.95e-2, vote_rate: 4.76e-2}
  actor_optimiser: {learning_rate: 1.23e-3, halving_share: 0.15}
  critic_optimiser: {learning_rate: 1.33e-3}
