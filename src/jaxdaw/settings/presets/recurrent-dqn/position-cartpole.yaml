# CartPole without velocities.
base: recurrent-dqn
env: popgym/PositionOnlyCartPoleEasy
steps: 200_000
