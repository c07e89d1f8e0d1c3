# A tree for the continuous mountain car.
base: sympol
env: MountainCarContinuous-v0
steps: 500_000
agent: {gamma: 0.999, initial_std: 1.5, entropy_bonus: 0.02, final_entropy_share: 0, actor: {depth: 4}}
