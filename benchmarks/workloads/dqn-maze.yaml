# MazeRL's learner with 4 minibatches of 32, which is 13.6 MFLOP a step. Every step learns.
base: dqn/maze-paper
steps: 30_000
log_steps: null
eval_steps: 30_000
agent: {greedy_ticks: null}
