# Tandem DQN on 42x42 frames of Pong, with the small convolutions (the atari extra).
base: _task.yaml
env: atari-fast/Pong
steps: 1_000_000
eval_steps: 250_000
eval_episodes: 10
keep_best: false
checkpoint_replay: false
agent:
  envs: 16
  # The paper has neither. They let a reward reach the shot that earned it within this budget.
  n_step: 4
  duelling: true
  rewards: {clip: 1, end_at_lost_life: true}
  batch_size: 64
  update_ticks: 1
  prefill_steps: 20_000
  target_updates: 100
  capacity: 200_000
  episode_steps: 27_000
  epsilon_end: 0.05
  epsilon_share: 0.08
  active: &learner
    error_clip: 1
    network: {hidden: [128], cnn: small, layer_norm: true}
    optimiser: {learning_rate: 5e-4, final_rate_share: 0.05, epsilon: 1e-6}
  passive: *learner
