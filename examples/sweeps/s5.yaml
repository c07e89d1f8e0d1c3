# Segments of 50 leave one step over from episodes of 51 steps. Half of them are then nearly all padding, which slows S5.
base: recurrent-dqn/repeat-first
seeds: 3
seed: 100
eval_episodes: 100
agent.memory: s5
agent.diagnostics.gradients_through_time: false
grid:
  - agent.segment_steps: [null, 50]
    steps: [150_000]
  - agent.segment_steps: [51]
    steps: [150_000]
    agent.batch_steps: [612]
  - agent.segment_steps: [50]
    steps: [300_000]
