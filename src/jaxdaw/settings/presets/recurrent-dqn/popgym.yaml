# One set of settings for every POPGym task. Change --env.
base: _task.yaml
env: popgym/RepeatPreviousMedium
steps: 2_304_000
agent:
  memory: hybrid
  envs: 16
  # Holds the longest episode, of RepeatFirstHard.
  batch_steps: 840
  capacity: 200_000
  gamma: 0.9
  n_step: 1
  # POPGym spreads a return of 1 over a whole episode.
  reward_scale: 50
  epsilon_share: 0.3
  epsilon_end: 0.05
