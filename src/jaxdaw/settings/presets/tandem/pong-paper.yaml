# Tandem DQN as Ostrovski et al. (2021) ran it: 200 iterations of a million frames (the atari extra, 7.5 GB).
base: _task.yaml
env: atari/Pong
steps: 50_000_000
log_steps: 25_000
eval_steps: 250_000
eval_episodes: 4
eval_least_steps: 125_000
eval_greedy: false
checkpoint_replay: false
checkpoint_seconds: 600
main_policy: last
agent:
  envs: 1
  rewards: {clip: 1, end_at_lost_life: true}
  batch_size: 32
  update_ticks: 4
  prefill_steps: 50_000
  target_updates: 7500
  capacity: 1_000_000
  episode_steps: 27_000
  epsilon_end: 0.01
  epsilon_share: 0.02
  fork: {day_steps: 250_000}
  active: &learner
    error_clip: 1
    network: {hidden: [512], initialiser: uniform, shared_bias: true}
    optimiser:
      {kind: centred_rmsprop, learning_rate: 2.5e-4, final_rate_share: 1, epsilon: 9.765625e-6, square_decay: 0.95}
  passive: *learner
