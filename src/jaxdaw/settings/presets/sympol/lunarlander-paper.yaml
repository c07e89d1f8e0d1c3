# SYMPOL's published settings for LunarLander.
base: _paper.yaml
env: LunarLander-v3
agent:
  envs: 6
  rollout_ticks: 64
  epochs: 7
  gamma: 0.999
  gae_lambda: 0.9
  entropy_bonus: 0
  value_weight: 0.5
  normalise_advantages: true
  observation_centres: [0, 0, 0, 0, 0, 0, 1, 1]
  observation_widths: [1.5, 1.5, 5, 5, 3.14, 5, 0.5, 0.5]
  plateau_share: 0.05
  actor: {threshold_rate: 6.59e-4, feature_rate: 9.97e-3, leaf_rate: 8.59e-3, vote_rate: 7.16e-2}
  actor_optimiser: {learning_rate: 2.14e-2, halving_share: 0.15}
  critic_optimiser: {learning_rate: 1.77e-3}
