# MazeRL's own settings, with 4 minibatches of 32 and greedy collection.
# Its episodes become steps at their limit: 750 of 750 steps, each followed by an evaluation.
env: Maze
steps: 562_500
log_steps: 750
eval_steps: 750
eval_episodes: 1
eval_episode_steps: 201
main_policy: last
agent:
  name: dqn
  envs: 1
  gamma: 0.95
  duelling: false
  n_step: 1
  loss: l1
  reduction: sum
  batch_size: 32
  minibatches: 4
  prefill_steps: 128
  target_updates: 200  # 50 steps of 4 updates.
  epsilon_end: 0.1
  epsilon_steps: 1_125_000  # A fall of 8e-7 a step.
  exploring_ticks: 750
  greedy_ticks: 201
  normalise_observations: false
  normalise_rewards: false
  network: {hidden: [100, 100]}
  optimiser: {kind: sgd, learning_rate: 5e-4, final_rate_share: 1, max_gradient_norm: null}
  replay:
    capacity: 4096
    prioritised: true
    exponent: 1
    offset: 1e-7
    importance_start: 0
    importance_end: 0
    replacement: false
