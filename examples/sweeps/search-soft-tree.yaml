# The search space of Marton et al. (2025) for a soft tree. They draw a temperature of 1 four times as often.
base: sdt/cartpole-paper
seeds: 5
trials: 60
prune: false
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
  agent.actor.depth: {low: 4, high: 8}
  agent.actor.temperature: [0.01, 0.05, 0.1, 0.5, 1]
  agent.critic.kind: [mlp, soft]
