# A tree of at most 15 nodes for the continuous LunarLander, with linear leaves (the box2d extra).
base: _lander.yaml
env: LunarLanderContinuous-v3
agent: {max_nodes: 15, leaves: linear, leaf_terms: 3}
