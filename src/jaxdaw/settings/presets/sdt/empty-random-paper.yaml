# The SYMPOL paper's soft tree for Empty-Random-6x6.
base: _paper.yaml
env: MiniGrid-Empty-Random-6x6-v0
agent:
  envs: 10
  rollout_ticks: 512
  epochs: 5
  gamma: 0.99
  gae_lambda: 0.9
  entropy_bonus: 0.1
  value_weight: 0.75
  normalise_advantages: true
  minibatch_size: 512
  actor: {depth: 7, temperature: 1}
  critic: {kind: soft, depth: 7, temperature: 1}
  actor_optimiser: {learning_rate: 4.44e-3, max_gradient_norm: 0.1}
  critic_optimiser: {learning_rate: 4.49e-4, max_gradient_norm: 0.1}
