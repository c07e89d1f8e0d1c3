# The SYMPOL paper's soft tree for LavaGapS5.
base: _paper.yaml
env: MiniGrid-LavaGapS5-v0
agent:
  envs: 10
  rollout_ticks: 256
  epochs: 8
  gamma: 0.999
  gae_lambda: 0.99
  entropy_bonus: 0.2
  value_weight: 0.75
  normalise_advantages: true
  minibatch_size: 512
  actor: {depth: 7, temperature: 1}
  critic: {kind: soft, depth: 7, temperature: 1}
  actor_optimiser: {learning_rate: 4.58e-4, max_gradient_norm: 0.5}
  critic_optimiser: {learning_rate: 2.55e-4, max_gradient_norm: 0.5}
