# A tree for the continuous mountain car.
base: _clipped.yaml
env: MountainCarContinuous-v0
steps: 500_000
agent: {gamma: 0.999, initial_std: 1.5, entropy_bonus: 0.02, actor: {depth: 6, threshold_rate: 1e-3}}
