base: iql
env: CartPole-v1
steps: 64
log_steps: 32
eval_steps: 32
eval_episodes: 1
eval_episode_steps: 20
keep_best: false
agent:
  batch_size: 4
  capacity: 32
  prefill_steps: 16
  actor.hidden:
  - 4
  critic.hidden:
  - 4
grid:
- agent.greed:
  - 1
  - 2
- agent:
  - greed: 5
    expectile: 0.9
