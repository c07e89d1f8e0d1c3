# A tree for CartPole.
base: _clipped.yaml
env: CartPole-v1
agent:
  gamma: 0.995
  # Once every episode is full, normalising would blow noise up until the tree drifts.
  normalise_advantages: false
  entropy_bonus: 0.01
  final_entropy_share: 0.5
  actor: {depth: 7, threshold_rate: 2e-3}
