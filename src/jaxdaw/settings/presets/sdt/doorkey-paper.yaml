# The SYMPOL paper's soft tree for DoorKey-5x5.
base: _paper.yaml
env: MiniGrid-DoorKey-5x5-v0
agent:
  envs: 10
  rollout_ticks: 256
  epochs: 10
  gamma: 0.9
  gae_lambda: 0.95
  entropy_bonus: 0.1
  value_weight: 0.75
  normalise_advantages: true
  minibatch_size: 256
  actor: {depth: 6, temperature: 1}
  actor_optimiser: {learning_rate: 8.92e-4, max_gradient_norm: 0.1}
  critic_optimiser: {learning_rate: 1.51e-3, max_gradient_norm: 0.1}
