# What the presets for named tasks were tuned with.
base: sac
agent: {reward_scaling: rms}
