# The comparison of Marton et al. (2025), with their settings: SYMPOL against the two-step baselines.
seed: 100
seeds: 5
eval_episodes: 100
grid:
  - base: [sympol/cartpole-paper, d-sdt/cartpole-paper, sympol/pendulum-paper, d-sdt/pendulum-paper]
  - base: [sa-dt/cartpole-paper, sa-dt/pendulum-paper]
    agent.tree.max_depth: [5, 8]
