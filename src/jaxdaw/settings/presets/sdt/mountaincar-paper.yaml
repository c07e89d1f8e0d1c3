# The SYMPOL paper's soft tree for MountainCar.
base: _paper.yaml
env: MountainCar-v0
agent:
  envs: 4
  rollout_ticks: 128
  epochs: 3
  gamma: 0.99
  gae_lambda: 0.9
  entropy_bonus: 0
  value_weight: 0.75
  normalise_advantages: true
  minibatch_size: 64
  actor: {depth: 8, temperature: 1}
  critic: {kind: soft, depth: 8, temperature: 1}
  actor_optimiser: {learning_rate: 3.94e-3, max_gradient_norm: 0.5}
  critic_optimiser: {learning_rate: 2.47e-3, max_gradient_norm: 0.5}
