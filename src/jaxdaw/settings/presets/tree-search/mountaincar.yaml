# A tree of at most 9 nodes for MountainCar, with two features in a test.
base: tree-search
env: MountainCar-v0
steps: 30_000_000
agent: {max_nodes: 9, terms: 2, tolerance: 0.002}
