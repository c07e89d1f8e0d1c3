# Memories against the harder POPGym tasks, with about a quarter of the preset's steps.
base: recurrent-dqn/popgym
steps: 400_000
seed: 100
eval_episodes: 100
eval_steps: 400_000
agent.diagnostics.gradients_through_time: false
grid:
  env:
    - popgym/RepeatFirstMedium
    - popgym/CountRecallMedium
    - popgym/RepeatPreviousMedium
    - popgym/RepeatPreviousHard
    - popgym/AutoencodeEasy
    - popgym/ConcentrationEasy
    - popgym/NoisyPositionOnlyCartPoleMedium
  agent.memory: [{kind: lru, size: 128, layers: 2}, gru, mamba2, gated-deltanet, attention]
