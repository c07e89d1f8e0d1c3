# What tied layers, and the passive learner's own data, do to the tandem gap.
base: tandem/cartpole
seed: 200
seeds: 10
eval_episodes: 100
grid:
  - agent.tied_layers: [0, 1, 2, 3]
  - agent.own_data_share: [0.1, 0.5]
figures:
  plot: [frac_diff_argmax]
  panels: [tied_layers, own_data_share]
  labels:
    tandem: Tandem DQN
    tied_layers=0: No cure
    tied_layers=1: One layer tied
    tied_layers=2: Two layers tied
    tied_layers=3: Three layers tied
    tied_layers=0, own_data_share=0.1: 10% own data
    tied_layers=0, own_data_share=0.5: 50% own data
