# A tree for LunarLander (the box2d extra).
base: sympol
env: LunarLander-v3
steps: 400_000
agent:
  rollout_ticks: 128
  minibatches: 8
  gamma: 0.995
  gae_lambda: 0.95
  entropy_bonus: 0.01
  actor: {leaf_rate: 1e-2}
