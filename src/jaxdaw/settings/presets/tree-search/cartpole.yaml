# A tree of at most 7 nodes for CartPole.
base: tree-search
env: CartPole-v1
steps: 12_000_000
agent: {max_nodes: 7, tolerance: 0.002}
