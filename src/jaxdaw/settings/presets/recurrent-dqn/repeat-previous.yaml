# Name the card of nine steps ago, from two decks.
base: _task.yaml
env: popgym/RepeatPreviousEasy
env_options: {num_decks: 2, k: 10}
steps: 100_000
agent: {gamma: 0.5, n_step: 1}
