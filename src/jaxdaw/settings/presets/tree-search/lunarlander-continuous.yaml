# A tree of at most 15 nodes for the continuous LunarLander, with linear leaves (the box2d extra).
base: _lander.yaml
env: LunarLanderContinuous-v3
steps: 3_000_000
agent: {max_nodes: 15, leaves: linear, leaf_terms: 3, teacher_share: 0.15}
