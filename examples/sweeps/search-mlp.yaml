# The search space of Marton et al. (2025) for a network. Five widths stand for their range of 16 to 256.
base: ppo
env: CartPole-v1
steps: 1_000_000
seeds: 5
trials: 60
prune: false
agent:
  clip: 0.1
  initial_std: 1
  normalise_observations: false
  normalise_rewards: false
  scale_advantages: false
  actor: &network {activation: relu, initialiser: lecun}
  critic: *network
  actor_optimiser: &optimiser {final_rate_share: 1, square_decay: 0.999, epsilon: 1e-8}
  critic_optimiser: *optimiser
search:
  agent.envs: {low: 4, high: 16}
  agent.epochs: {low: 1, high: 10}
  agent.gamma: [0.9, 0.95, 0.99, 0.999]
  agent.normalise_advantages: [true, false]
  agent.value_weight: [0.25, 0.5, 0.75]
  agent.critic_optimiser.learning_rate: {low: 1e-4, high: 1e-2, log: true}
  agent.rollout_ticks: [128, 512]
  agent.minibatch_size: [64, 128, 256, 512]
  agent.entropy_bonus: [0, 0.1, 0.2]
  agent.gae_lambda: [0.9, 0.95, 0.99]
  agent.actor_optimiser.learning_rate: {low: 1e-4, high: 1e-2, log: true}
  agent.actor_optimiser.max_gradient_norm, agent.critic_optimiser.max_gradient_norm: [0.1, 0.5, 1, 1000]
  agent.actor.hidden, agent.critic.hidden: [
    [16], [32], [64], [128], [256],
    [16, 16], [32, 32], [64, 64], [128, 128], [256, 256],
    [16, 16, 16], [32, 32, 32], [64, 64, 64], [128, 128, 128], [256, 256, 256],
  ]
