# What the MiniGrid trees have in common.
base: _taught.yaml
steps: 160_000
agent:
  teacher_share: 0.8
  refine_share: 0.1
  rounds: 4
  samples: 20_000
  tree: {max_nodes: 63}
  teacher: {envs: 16, rollout_ticks: 64, gamma: 0.95, normalise_observations: false, final_entropy_share: 0}
