# A tree for the continuous mountain car.
base: sympol
env: MountainCarContinuous-v0
agent: {gamma: 0.999, gae_lambda: 0.99, initial_std: 1.5, actor_optimiser: {learning_rate: 2e-3}}
