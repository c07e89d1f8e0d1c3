# PPO on LunarLander (the box2d extra).
base: _clipped.yaml
env: LunarLander-v3
steps: 500_000
agent: {envs: 16, rollout_ticks: 128, minibatches: 8, gamma: 0.995, gae_lambda: 0.97, final_entropy_share: 0}
