# PPO on Pendulum.
base: _clipped.yaml
env: Pendulum-v1
steps: 500_000
agent: {gamma: 0.95, entropy_bonus: 0}
