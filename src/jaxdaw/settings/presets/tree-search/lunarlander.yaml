# A tree of at most 15 nodes for LunarLander, with three features in a test (the box2d extra).
base: _lander.yaml
env: LunarLander-v3
steps: 1_000_000
agent: {max_nodes: 15, teacher_share: 0.3}
