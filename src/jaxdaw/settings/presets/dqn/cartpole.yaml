# Double DQN on CartPole.
base: dqn
env: CartPole-v1
steps: 100_000
