# A decision tree, trained directly by PPO, for an unfamiliar small task. Add --env.
base: ppo
steps: 1_000_000
agent:
  envs: 16
  rollout_ticks: 256
  epochs: 4
  minibatches: 16
  gae_lambda: 0.9
  entropy_bonus: 0.02
  final_entropy_share: 0
  actor:
    kind: tree
    depth: 7
    threshold_rate: 3e-3
    feature_rate: 2e-2
    leaf_rate: 5e-3
    branch_values: true
    split_kl: 0.1
  actor_optimiser: {learning_rate: 5e-4, epsilon: 1e-8}
