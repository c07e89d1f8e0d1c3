# PPO on MinAtar Breakout (the gymnax extra).
base: ppo
env: gymnax/Breakout-MinAtar
steps: 2_000_000
agent:
  envs: 64
  epochs: 3
  minibatches: 8
  actor: {activation: relu, convolutions: false}
  critic: {activation: relu, convolutions: false}
  actor_optimiser: {learning_rate: 5e-3}
  critic_optimiser: {learning_rate: 5e-3}
