# A tree for Pendulum.
base: _clipped.yaml
env: Pendulum-v1
steps: 2_000_000
agent:
  gae_lambda: 0.8
  entropy_bonus: 0
  initial_std: 0.5
  scale_by_bounds: true
  actor: {depth: 9, threshold_rate: 1e-4, feature_rate: 1e-2, leaf_rate: 3e-3}
  actor_optimiser: {learning_rate: 2e-4}
