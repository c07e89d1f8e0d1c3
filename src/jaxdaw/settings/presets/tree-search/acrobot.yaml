# A tree of at most 7 nodes for Acrobot.
base: tree-search
env: Acrobot-v1
steps: 30_000_000
agent: {max_nodes: 7, tolerance: 0.002}
