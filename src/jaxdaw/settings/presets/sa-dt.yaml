# A tree cloned once from a network's greedy play (the distil extra). Add --env.
base: distil
steps: 512_500
agent:
  teacher_share: 0.975
  refine_share: 0
  rounds: 1
  samples: 20_000
  tree: {max_nodes: null, max_depth: 5}
