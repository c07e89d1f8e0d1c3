# Remember one cue along a corridor of 250 steps, then turn by it.
base: _task.yaml
env: TMaze
steps: 2_400_000
agent:
  # The corridor writes one key again and again, which leaves what the cue's key holds.
  memory: {kind: gated-deltanet, layers: 1, heads: 1, longest_steps: 10_000}
  network: {width: 32}
  envs: 16
  batch_steps: 756
  # Each reward follows its action at once, and later ones would only blur the small cost of a wrong step.
  gamma: 0
  n_step: 1
  # If a wrong step cost much more, the agent would never try a turn, which is a wrong step everywhere else.
  reward_scale: 5
  prefill_steps: 4016
  # One random step loses the episode.
  epsilon_start: 0.02
  epsilon_end: 0.004
  epsilon_share: 0.06
  optimiser: {learning_rate: 1e-3}
