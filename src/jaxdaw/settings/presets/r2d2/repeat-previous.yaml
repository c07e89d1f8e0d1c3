# Name the card of nine steps ago, from two decks.
base: r2d2
env: popgym/RepeatPreviousEasy
env_options: {num_decks: 2, k: 10}
steps: 400_000
agent: {gamma: 0.5, n_step: 1, inputs: {previous_action: false, previous_reward: false}}
