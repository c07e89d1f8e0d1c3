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
grid:
  agent.gamma:
  - 0.5
  - 0.9
  - 0.99
