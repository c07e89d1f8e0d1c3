# PQN on 42x42 frames of Pong (the atari extra). For another game, add --env atari-fast/GAME.
base: pqn
env: atari-fast/Pong
steps: 1_024_000
log_steps: 20_480
eval_steps: 1_024_000
eval_episodes: 10
keep_best: false
agent:
  envs: 16
  rollout_ticks: 32
  epochs: 2
  minibatches: 8
  q_lambda: 0.8
  rewards: {clip: 1, end_at_lost_life: true}
  normalise_rewards: false
  duelling: true
  # With much less, every copy plays the same rally, and learning stalls.
  epsilon_end: 0.05
  epsilon_share: 0.05
  network: {hidden: [256], cnn: small}
  optimiser: {learning_rate: 8e-4, max_gradient_norm: 10}
