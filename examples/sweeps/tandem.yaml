# What tied layers, and the passive learner's own data, do to the tandem gap.
base: tandem/cartpole
seed: 200
seeds: 10
eval_episodes: 100
grid:
  - agent.tied_layers: [0, 1, 2, 3]
  - agent.own_data_share: [0.1, 0.5]
