# The paper's raw rewards and plain quantile loss, which the presets for named tasks keep.
base: tandem
agent:
  normalise_rewards: false
  active: &learner {unbiased_mean: false}
  passive: *learner
