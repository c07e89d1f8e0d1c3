# Name the first card.
base: _task.yaml
env: popgym/RepeatFirstEasy
steps: 200_000
agent: {gamma: 0.5, n_step: 1}
