# CartPole without velocities.
base: r2d2
env: popgym/PositionOnlyCartPoleEasy
steps: 200_000
