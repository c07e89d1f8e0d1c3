base: dqn
env: CartPole-v1
steps: 128
log_steps: 64
eval_steps: 32
eval_episodes: 2
agent:
  envs: 2
  batch_size: 4
  prefill_steps: 16
  network.hidden:
  - 4
  replay.capacity: 32
trials: 3
search:
  agent.gamma:
    low: 0.5
    high: 0.99
