# Blank or stored states, without and with burn-in (Kapturowski et al. 2019).
base: r2d2/short-sequences
seeds: 3
seed: 100
eval_episodes: 100
agent.diagnostics.gradients_through_time: false
grid:
  agent.stored_state: [false, true]
  agent.burn_in_steps: [0, 10]
