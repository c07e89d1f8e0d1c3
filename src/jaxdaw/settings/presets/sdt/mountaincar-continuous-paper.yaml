# The SYMPOL paper's soft tree for MountainCarContinuous.
base: _paper.yaml
env: MountainCarContinuous-v0
agent:
  envs: 14
  rollout_ticks: 512
  epochs: 1
  gamma: 0.99
  gae_lambda: 0.9
  entropy_bonus: 0
  value_weight: 0.25
  normalise_advantages: false
  minibatch_size: 64
  actor: {depth: 7, temperature: 1}
  actor_optimiser: {learning_rate: 8.30e-4, max_gradient_norm: 0.5}
  critic_optimiser: {learning_rate: 7.39e-3, max_gradient_norm: 0.5}
