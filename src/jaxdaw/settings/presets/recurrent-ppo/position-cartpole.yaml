# CartPole without velocities.
base: recurrent-ppo
env: popgym/PositionOnlyCartPoleEasy
steps: 200_000
