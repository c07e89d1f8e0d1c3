# CartPole without velocities.
base: _clipped.yaml
env: popgym/PositionOnlyCartPoleEasy
steps: 300_000
# Once every episode is full, normalising would blow noise up until the policy drifts.
agent: {normalise_advantages: false, entropy_bonus: 0.003}
