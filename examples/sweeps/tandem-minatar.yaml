# The tandem gap on two MinAtar games, and the two cures that the paper finds best (the gymnax extra).
base: tandem/minatar-breakout
seed: 600
seeds: 5
eval_episodes: 100
grid:
  - env: &games [gymnax/Breakout-MinAtar, gymnax/SpaceInvaders-MinAtar]
    agent.tied_layers: [0, 3]
  - env: *games
    agent.own_data_share: [0.5]
figures:
  panels: [env, tied_layers, own_data_share]
  labels:
    tandem: Tandem DQN
    tied_layers=0: No cure
    tied_layers=3: Three layers tied
    tied_layers=0, own_data_share=0.5: 50% own data
