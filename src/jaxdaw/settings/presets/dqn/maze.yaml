# DQN on the maze. Choose another with --env-option layout=N.
base: _task.yaml
env: Maze
steps: 1_152_000
eval_episodes: 1  # The maze is deterministic.
eval_episode_steps: 201
agent:
  envs: 32
  gamma: 0.97
  n_step: 1
  double: false
  batch_size: 128
  prefill_steps: 256
  target_updates: 5
  # The reward draws the agent into dead ends near the goal, which single random steps seldom leave.
  hold_ticks: 20
  epsilon_start: 0.6
  epsilon_end: 0.1
  epsilon_share: 1
  normalise_observations: false
  network: {hidden: [96, 96], fourier_features: 32, fourier_scale: 80}
  optimiser: {learning_rate: 2e-3, final_rate_share: 0, curve: cosine}
  replay: {capacity: 100_000, prioritised: true, importance_start: 0, importance_end: 0}
