# PQN on 42x42 frames of Pong (the atari extra). For another game, add --env atari-fast/GAME.
base: pqn
env: atari-fast/Pong
steps: 1_500_000
eval_steps: 500_000
eval_episodes: 10
keep_best: false
agent:
  rollout_ticks: 32
  epochs: 2
  minibatches: 16
  rewards: {clip: 1, end_at_lost_life: true}
  epsilon_end: 0.005
  epsilon_share: 0.1
  network: {hidden: [256], cnn: small}
  optimiser: {learning_rate: 5e-4}
