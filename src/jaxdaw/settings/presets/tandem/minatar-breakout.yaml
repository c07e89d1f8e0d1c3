# The tandem effect on MinAtar Breakout (the gymnax extra). It needs a deep, narrow network and a small replay.
base: _task.yaml
env: gymnax/Breakout-MinAtar
steps: 800_000
agent:
  envs: 16
  prefill_steps: 2000
  capacity: 5000
  epsilon_end: 0.01
  epsilon_share: 0.1
  active: &learner
    network: {hidden: [64, 64, 64], convolutions: false}
  passive: *learner
