# PPO on Acrobot.
base: _clipped.yaml
env: Acrobot-v1
steps: 1_000_000
agent: {envs: 16, entropy_bonus: 0}
