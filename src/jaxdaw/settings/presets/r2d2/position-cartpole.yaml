# CartPole without velocities.
base: _task.yaml
env: popgym/PositionOnlyCartPoleEasy
steps: 200_000
