# More of the tandem experiments: width, replay, the update ratio, borrowed targets and the forks.
base: tandem/cartpole
seed: 200
seeds: 5
eval_episodes: 100
agent.fork.share: 0.5
grid:
  - agent.active.network.hidden, agent.passive.network.hidden: [[64, 64, 64]]
  - agent.passive_capacity: [100_000]
  - agent.passive_updates: [2]
  - agent.passive.loss: [double_q_pv, q_regression]
  - agent.fork.kind: [fixed_policy, fixed_replay, groundhog_day]
