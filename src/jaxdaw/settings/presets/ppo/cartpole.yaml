# PPO on CartPole.
base: _clipped.yaml
env: CartPole-v1
steps: 200_000
