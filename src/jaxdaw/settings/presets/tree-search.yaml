# A tree of a few nodes, chosen by its return, for an unfamiliar small task. Add --env.
agent: {name: tree-search}
steps: 30_000_000
eval_episodes: 100
on_track:
  agent: {max_nodes: 7, leaves: linear, leaf_terms: 4}
on_host:
  eval_episodes: 20
  steps: 800_000
  agent: {envs: 16, islands: 1, episodes: 2, heats: 3, stage_ticks: 128, teacher_share: 0.3}
