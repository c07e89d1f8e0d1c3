# R2D2 on Pong with one 42x42 frame a step, half of them blank (the atari extra).
# Add --agent.memory none for the same network with no memory.
base: _task.yaml
env: atari-fast/Pong
env_options: {stack: 1, flicker: 0.5}
steps: 2_100_000
eval_steps: 2_100_000
eval_episodes: 10
keep_best: false
checkpoint_replay: false
agent:
  memory: {kind: gru, size: 128}
  envs: 32
  sequence_steps: 20
  overlap_steps: 10
  burn_in_steps: 4
  update_ticks: 3
  prefill_steps: 20_000
  target_updates: 100
  exploration: schedule
  epsilon_start: 1
  epsilon_end: 0.05
  epsilon_share: 0.1
  network: {width: 256, cnn: small}
  optimiser: {learning_rate: 5e-4}
  diagnostics: {gradients_through_time: false}
