# Double DQN on CartPole. The long horizon lets it see the slow drift toward the track's end.
base: _task.yaml
env: CartPole-v1
steps: 100_000
agent:
  gamma: 0.995
  n_step: 5
  network: {hidden: [64, 64]}
  optimiser: {final_rate_share: 0}
