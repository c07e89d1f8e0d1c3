# The paper's rescaled values and priorities, which the presets for named tasks were tuned with.
base: r2d2
agent:
  normalise_rewards: false
  rescale_values: true
  priority_exponent: 0.9
  importance_start: 0.6
  importance_end: 0.6
  optimiser: {max_gradient_norm: 1}
