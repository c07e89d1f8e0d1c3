# The SYMPOL paper's soft tree for LunarLander.
base: _paper.yaml
env: LunarLander-v3
agent:
  envs: 7
  rollout_ticks: 512
  epochs: 2
  gamma: 0.999
  gae_lambda: 0.99
  entropy_bonus: 0.2
  value_weight: 0.75
  normalise_advantages: true
  minibatch_size: 128
  observation_centres: [0, 0, 0, 0, 0, 0, 1, 1]
  observation_widths: [1.5, 1.5, 5, 5, 3.14, 5, 0.5, 0.5]
  actor: {depth: 8, temperature: 1}
  actor_optimiser: {learning_rate: 6.11e-4, max_gradient_norm: 1}
  critic_optimiser: {learning_rate: 1.12e-3, max_gradient_norm: 1}
