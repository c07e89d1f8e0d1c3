# Tapes against segments, under one loss (Morad et al. 2024).
base: recurrent-dqn/popgym
steps: 240_000
seeds: 2
seed: 100
eval_episodes: 100
eval_steps: 240_000
agent.diagnostics.gradients_through_time: false
grid:
  - env: [popgym/RepeatPreviousHard]
    agent.memory: [{kind: lru, size: 128, layers: 2}]
    agent.segment_steps: [null, 120, 40]
  - env: [popgym/RepeatFirstMedium, popgym/NoisyPositionOnlyCartPoleMedium]
    agent.memory: [gru]
    agent.segment_steps: [null, 120, 40]
