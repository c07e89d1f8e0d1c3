# The SYMPOL paper's soft tree for LavaGapS7.
base: _paper.yaml
env: MiniGrid-LavaGapS7-v0
agent:
  envs: 13
  rollout_ticks: 128
  epochs: 4
  gamma: 0.95
  gae_lambda: 0.95
  entropy_bonus: 0.1
  value_weight: 0.25
  normalise_advantages: true
  minibatch_size: 256
  actor: {depth: 8, temperature: 1}
  critic: {kind: soft, depth: 8, temperature: 1}
  actor_optimiser: {learning_rate: 1.91e-3, max_gradient_norm: 0.1}
  critic_optimiser: {learning_rate: 5.11e-3, max_gradient_norm: 0.1}
