# What the stored network settings of Marton et al. (2025) have in common, and about 12,500 steps of cloning.
base: sa-dt
steps: 1_012_500
eval_steps: 50_000
main_policy: last
agent:
  teacher_share: 0.98765
  teacher:
    clip: 0.1
    initial_std: 1
    normalise_observations: false
    normalise_rewards: false
    scale_advantages: false
    actor: {activation: relu, initialiser: lecun}
    critic: {activation: relu, initialiser: lecun}
    actor_optimiser: {final_rate_share: 1, square_decay: 0.999, epsilon: 1e-8}
    critic_optimiser: {final_rate_share: 1, epsilon: 1e-8}
