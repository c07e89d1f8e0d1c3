# Double DQN on the maze. Choose another with --env-option layout=N.
base: _task.yaml
env: Maze
steps: 320_000
eval_episodes: 1  # The maze is deterministic.
eval_episode_steps: 201
agent:
  envs: 8
  n_step: 1
  batch_size: 128
  epsilon_end: 0.3
  normalise_observations: false
  network: {hidden: [100, 100], fourier_features: 64}
  replay: {capacity: 320_000}
