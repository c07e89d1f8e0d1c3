# PPO on CartPole.
base: ppo
env: CartPole-v1
steps: 200_000
