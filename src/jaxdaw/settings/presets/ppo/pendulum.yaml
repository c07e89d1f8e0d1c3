# PPO on Pendulum.
base: ppo
env: Pendulum-v1
steps: 500_000
agent: {gamma: 0.95, entropy_bonus: 0}
