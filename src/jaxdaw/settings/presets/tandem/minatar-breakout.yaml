# Tandem DQN on MinAtar Breakout (the gymnax extra).
base: _task.yaml
env: gymnax/Breakout-MinAtar
steps: 1_000_000
agent:
  envs: 16
  prefill_steps: 5000
  capacity: 100_000
  epsilon_end: 0.01
  active: &learner
    network: {hidden: [128, 64], convolutions: false}
  passive: *learner
