# Tapes against segments of 50 and 10, under one loss (Morad et al. 2024).
seeds: 3
seed: 100
eval_episodes: 100
agent.diagnostics.gradients_through_time: false
grid:
  base: [recurrent-dqn/repeat-previous, recurrent-dqn/repeat-first]
  agent.segment_steps: [null, 50, 10]
