# A tree for LunarLander, from a teacher (the box2d and distil extras).
base: _taught.yaml
env: LunarLander-v3
steps: 800_000
agent:
  tree: {max_nodes: 511, threshold_rate: 0}
  teacher: {envs: 16, rollout_ticks: 128, minibatches: 8, gamma: 0.995, gae_lambda: 0.97, final_entropy_share: 0}
