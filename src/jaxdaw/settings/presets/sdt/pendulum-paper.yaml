# The SYMPOL paper's soft tree for Pendulum.
base: _paper.yaml
env: Pendulum-v1
agent:
  envs: 7
  rollout_ticks: 256
  epochs: 7
  gamma: 0.9
  gae_lambda: 0.9
  entropy_bonus: 0.2
  value_weight: 0.5
  normalise_advantages: false
  minibatch_size: 128
  initial_std: 0.5  # Actions are learned in units of 2.
  actor: {depth: 7, temperature: 0.1}
  actor_optimiser: {learning_rate: 3.64e-4, max_gradient_norm: 0.1}
  critic_optimiser: {learning_rate: 1.13e-4, max_gradient_norm: 0.1}
