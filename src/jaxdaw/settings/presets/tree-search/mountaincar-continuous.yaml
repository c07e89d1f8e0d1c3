# A tree of at most 7 nodes for the continuous MountainCar.
base: tree-search
env: MountainCarContinuous-v0
steps: 30_000_000
agent: {max_nodes: 7, tolerance: 0.002}
