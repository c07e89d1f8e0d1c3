# Name the first card.
base: recurrent-dqn
env: popgym/RepeatFirstEasy
steps: 200_000
agent: {gamma: 0.5, n_step: 1}
