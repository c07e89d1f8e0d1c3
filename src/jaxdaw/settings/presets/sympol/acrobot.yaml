# A tree for Acrobot.
base: _clipped.yaml
env: Acrobot-v1
steps: 1_500_000
agent: {gae_lambda: 0.9, entropy_bonus: 0.01, actor: {depth: 7, threshold_rate: 2e-3}}
