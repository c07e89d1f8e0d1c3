# What the stored SYMPOL settings of Marton et al. (2025) have in common.
steps: 1_000_000
eval_steps: 50_000
main_policy: last
agent:
  name: ppo
  clip: 0.1
  initial_std: 1
  normalise_observations: false
  normalise_rewards: false
  scale_advantages: false
  rollout_doublings: 7
  minibatch_size: 64
  actor: {kind: tree, depth: 7}
  critic: {hidden: [256, 256], activation: relu, initialiser: lecun}
  actor_optimiser: {final_rate_share: 1, square_decay: 0.999, epsilon: 1e-8, max_gradient_norm: 1000, weight_decay: 1e-4}
  critic_optimiser: {final_rate_share: 1, epsilon: 1e-8, max_gradient_norm: 1000, weight_decay: 1e-4}
