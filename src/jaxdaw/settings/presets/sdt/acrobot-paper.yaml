# The SYMPOL paper's soft tree for Acrobot.
base: _paper.yaml
env: Acrobot-v1
agent:
  envs: 6
  rollout_ticks: 128
  epochs: 10
  gamma: 0.99
  gae_lambda: 0.95
  entropy_bonus: 0.1
  value_weight: 0.5
  normalise_advantages: false
  minibatch_size: 128
  actor: {depth: 6, temperature: 0.5}
  actor_optimiser: {learning_rate: 1.68e-3, max_gradient_norm: 0.1}
  critic_optimiser: {learning_rate: 3.20e-4, max_gradient_norm: 0.1}
