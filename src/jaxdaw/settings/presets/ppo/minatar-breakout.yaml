# PPO on MinAtar Breakout (the gymnax extra).
base: ppo
env: gymnax/Breakout-MinAtar
steps: 1_500_000
agent:
  envs: 32
  rollout_ticks: 64
  epochs: 2
  minibatches: 8
  actor: {hidden: [64], activation: relu}
  critic: {hidden: [64], activation: relu}
  actor_optimiser: {learning_rate: 3e-3}
  critic_optimiser: {learning_rate: 3e-3}
