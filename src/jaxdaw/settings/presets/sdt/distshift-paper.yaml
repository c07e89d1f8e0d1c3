# The SYMPOL paper's soft tree for DistShift1.
base: _paper.yaml
env: MiniGrid-DistShift1-v0
agent:
  envs: 5
  rollout_ticks: 512
  epochs: 7
  gamma: 0.95
  gae_lambda: 0.9
  entropy_bonus: 0.1
  value_weight: 0.75
  normalise_advantages: true
  minibatch_size: 512
  actor: {depth: 7, temperature: 1}
  critic: {kind: soft, depth: 7, temperature: 1}
  actor_optimiser: {learning_rate: 8.34e-4, max_gradient_norm: 1000}
  critic_optimiser: {learning_rate: 2.04e-3, max_gradient_norm: 1000}
