# What the presets for named tasks were tuned with. None of their rewards is both rare and large.
base: recurrent-dqn
agent:
  normalise_rewards: false
  loss: huber
  optimiser: {max_gradient_norm: 1}
