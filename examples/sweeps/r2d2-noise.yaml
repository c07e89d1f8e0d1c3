# As r2d2-states.yaml, with noise that takes more steps to average out than a sequence has.
base: r2d2/position-cartpole
env: popgym/NoisyPositionOnlyCartPoleMedium
steps: 150_000
seeds: 3
seed: 300
eval_episodes: 100
agent: {memory: lru, sequence_steps: 5, overlap_steps: 0, batch_size: 32}
agent.diagnostics.gradients_through_time: false
grid:
  agent.stored_state: [false, true]
  agent.burn_in_steps: [0, 10]
