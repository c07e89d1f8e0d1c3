# The comparison of Marton et al. (2025), with their settings: SYMPOL against the two-step baselines.
seed: 100
seeds: 5
eval_episodes: 100
grid:
  - base: [sympol/cartpole-paper, sympol/acrobot-paper, sympol/mountaincar-continuous-paper, sympol/pendulum-paper]
  - base: [d-sdt/cartpole-paper, d-sdt/acrobot-paper, d-sdt/mountaincar-continuous-paper, d-sdt/pendulum-paper]
  - base: [sa-dt/cartpole-paper, sa-dt/acrobot-paper, sa-dt/mountaincar-continuous-paper, sa-dt/pendulum-paper]
    agent.tree.max_depth: [5, 8]
figures:
  plot: [score, tree_nodes]
  labels:
    actor=tree: SYMPOL
    actor=soft: D-SDT
    tree.max_depth=5: SA-DT, depth 5
    tree.max_depth=8: SA-DT, depth 8
