# R2D2 as published (Kapturowski et al. 2019), but with a quarter of its replay (the atari extra, 17 GB of memory).
# The paper's capacity of 4,000,000 takes 22 GB more. Its actors ran free of the learner, so the update period is ours.
base: _task.yaml
env: atari/Pong
steps: 2_500_000_000
eval_episodes: 4
checkpoint_replay: false
checkpoint_seconds: 600
main_policy: last
agent:
  memory: {kind: lstm, size: 512}
  envs: 256
  sequence_steps: 80
  overlap_steps: 40
  burn_in_steps: 40
  batch_size: 64
  capacity: 1_000_000
  gamma: 0.997
  update_ticks: 13
  prefill_steps: 50_000
  target_updates: 2500
  rate_warmup_updates: 0
  inputs: {first_marker: false}
  network: {width: 512}
  optimiser: {learning_rate: 1e-4, final_rate_share: 1, epsilon: 1e-3, max_gradient_norm: 40}
  diagnostics: {gradients_through_time: false}
