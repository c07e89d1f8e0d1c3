# SAC on LunarLander with continuous engines (the box2d extra).
base: _task.yaml
env: LunarLanderContinuous-v3
steps: 300_000
agent:
  envs: 2
  gamma: 0.995
  n_step: 5
  # A small replay forgets the first crashes. With a large one, some seeds hover and never try the ground again.
  capacity: 40_000
  prefill_steps: 5000
  target_entropy: -0.5
  critic: {layer_norm: true}
  optimiser: {learning_rate: 7e-4}
