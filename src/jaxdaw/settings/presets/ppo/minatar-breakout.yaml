# PPO on MinAtar Breakout (the gymnax extra). With less entropy it often settles at a score of 7.
base: _clipped.yaml
env: gymnax/Breakout-MinAtar
steps: 3_000_000
agent:
  envs: 64
  rollout_ticks: 32
  epochs: 2
  minibatches: 4
  entropy_bonus: 0.1
  final_entropy_share: 0.2
  actor: {activation: relu, convolutions: false}
  critic: {activation: relu, convolutions: false}
  actor_optimiser: {learning_rate: 5e-3}
  critic_optimiser: {learning_rate: 5e-3}
