# Name the card of nine steps ago, from two decks.
base: _task.yaml
env: popgym/RepeatPreviousEasy
env_options: {num_decks: 2, k: 10}
steps: 300_000
agent:
  gamma: 0  # No action changes what comes next.
  n_step: 1
  reward_scale: 94
  inputs: {previous_action: false, previous_reward: false}
  exploration: schedule
  epsilon_start: 1
  epsilon_end: 0.3
  overlap_steps: 0
  burn_in_steps: 0
  batch_size: 8
  update_ticks: 2
  priority_exponent: 0.6
