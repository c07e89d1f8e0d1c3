# A decision tree, trained directly by PPO, for an unfamiliar small task. Add --env.
base: ppo
steps: 1_000_000
agent:
  envs: 16
  rollout_ticks: 256
  epochs: 7
  minibatches: 16
  clip: 0.1
  entropy_bonus: 0.05
  final_entropy_share: 0
  actor: {kind: tree, depth: 5}
  actor_optimiser: {learning_rate: 2e-3, epsilon: 1e-8}
