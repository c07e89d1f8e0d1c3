# SYMPOL's published settings for DoorKey-5x5.
base: _paper.yaml
env: MiniGrid-DoorKey-5x5-v0
agent:
  envs: 14
  rollout_ticks: 64
  epochs: 9
  gamma: 0.99
  gae_lambda: 0.95
  entropy_bonus: 0.2
  value_weight: 0.5
  normalise_advantages: true
  plateau_share: 0.05
  actor: {threshold_rate: 1.25e-3, feature_rate: 5.03e-4, leaf_rate: 3.58e-3, vote_rate: 4.17e-2}
  actor_optimiser: {learning_rate: 2.12e-2, halving_share: 0.15}
  critic_optimiser: {learning_rate: 8.54e-4}
