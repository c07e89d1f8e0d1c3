# Blank or stored states, without and with burn-in (Kapturowski et al. 2019). Every step pays the same, so only
# bootstrapping tells the actions apart. Sequences have two steps, so that the state at their start matters.
base: r2d2/position-cartpole
steps: 150_000
seeds: 3
seed: 400
eval_episodes: 100
agent: {memory: lstm, sequence_steps: 2, overlap_steps: 0, batch_size: 80}
agent.diagnostics.gradients_through_time: false
grid:
  agent.stored_state: [false, true]
  agent.burn_in_steps: [0, 10]
figures:
  plot: [score]
  labels:
    popgym/PositionOnlyCartPoleEasy: CartPole without velocities
    stored_state=false, burn_in_steps=0: Blank state
    stored_state=false, burn_in_steps=10: Blank state, burn-in
    stored_state=true, burn_in_steps=0: Stored state
    stored_state=true, burn_in_steps=10: Stored state, burn-in
