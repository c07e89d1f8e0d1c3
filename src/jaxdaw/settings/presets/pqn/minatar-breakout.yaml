# PQN on MinAtar Breakout (the gymnax extra).
base: pqn
env: gymnax/Breakout-MinAtar
steps: 5_000_000
agent:
  envs: 128
  rollout_ticks: 32
  epochs: 2
  minibatches: 32
  epsilon_share: 0.1
  normalise_rewards: false
  network: {convolutions: false}
  optimiser: {learning_rate: 5e-4, max_gradient_norm: 10}
