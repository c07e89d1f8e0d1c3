# The search space of Marton et al. (2025) for SYMPOL. Its rollouts start at an eighth of their 128 or 512 steps.
# The rates of the votes and of the spread are left out: one tree with discrete actions has neither.
base: sympol/cartpole-paper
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
  agent.rollout_ticks: [16, 64]
  agent.entropy_bonus: [0, 0.1, 0.2, 0.5]
  agent.gae_lambda: [0.8, 0.9, 0.95, 0.99]
  agent.plateau_share: [0.05, null]
  agent.actor.feature_rate: {low: 1e-4, high: 0.1, log: true}
  agent.actor.threshold_rate: {low: 1e-4, high: 0.05, log: true}
  agent.actor.leaf_rate: {low: 1e-4, high: 0.05, log: true}
