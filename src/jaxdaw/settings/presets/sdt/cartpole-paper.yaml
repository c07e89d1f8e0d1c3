# The SYMPOL paper's soft tree for CartPole.
base: _paper.yaml
env: CartPole-v1
agent:
  envs: 15
  rollout_ticks: 512
  epochs: 4
  gamma: 0.99
  gae_lambda: 0.95
  entropy_bonus: 0
  value_weight: 0.5
  normalise_advantages: true
  minibatch_size: 128
  actor: {depth: 7, temperature: 1}
  actor_optimiser: {learning_rate: 9.25e-4, max_gradient_norm: 0.1}
  critic_optimiser: {learning_rate: 1.24e-4, max_gradient_norm: 0.1}
