# What the MiniGrid trees have in common. Every feature is -1 or 1, so it needs no scaling and its threshold is known.
base: sympol
steps: 100_000
agent:
  rollout_ticks: 32
  minibatches: 4
  gamma: 0.95
  gae_lambda: 0.95
  entropy_bonus: 0.05
  normalise_observations: false
  actor: {threshold_rate: 0, feature_rate: 5e-3, leaf_rate: 1e-2}
