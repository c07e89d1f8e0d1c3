# A tree of at most 7 nodes for Pendulum, with linear leaves.
base: tree-search
env: Pendulum-v1
steps: 30_000_000
agent: {max_nodes: 7, terms: 2, leaves: linear, tolerance: 0.002}
