# SYMPOL's published settings for DistShift1.
base: _paper.yaml
env: MiniGrid-DistShift1-v0
agent:
  envs: 10
  rollout_ticks: 64
  epochs: 5
  gamma: 0.999
  gae_lambda: 0.95
  entropy_bonus: 0.5
  value_weight: 0.25
  normalise_advantages: false
  plateau_share: 0.05
  actor: {threshold_rate: 2.68e-4, feature_rate: 8.70e-3, leaf_rate: 5.74e-4, vote_rate: 3.58e-2}
  actor_optimiser: {learning_rate: 3.77e-2, halving_share: 0.15}
  critic_optimiser: {learning_rate: 9.30e-4}
