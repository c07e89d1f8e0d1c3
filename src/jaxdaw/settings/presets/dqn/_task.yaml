# What the presets for named tasks were tuned with. Their rewards are near 1, and none is both rare and large.
base: dqn
agent:
  normalise_rewards: false
  optimiser: {max_gradient_norm: 10}
