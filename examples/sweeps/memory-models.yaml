# Every memory model, with tapes and with segments.
base: recurrent-dqn/repeat-first
steps: 150_000
seed: 100
eval_episodes: 100
agent.diagnostics.gradients_through_time: false
grid:
  agent.memory: [
    ffm, sffm, nsffm, linear-attention, stacked-linear-attention, lru, s5, gru, lstm, mingru, mamba2, gated-deltanet,
  ]
  agent.segment_steps: [null, 50]
