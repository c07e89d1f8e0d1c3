# One set of settings for every POPGym task. Change --env, and choose --agent.memory.
base: _clipped.yaml
env: popgym/RepeatPreviousMedium
steps: 1_536_000
agent:
  memory: {kind: lru, size: 128}
  envs: 8
  rollout_ticks: 208
  epochs: 3
  gamma: 0.9
  # Most rewards follow their action at once, so later ones are mostly noise.
  gae_lambda: 0.3
  actor: {hidden: [128, 128], activation: relu, layer_norm: true}
  critic: {hidden: [32, 32], activation: relu, layer_norm: true}
  actor_optimiser: {learning_rate: 2e-3}
