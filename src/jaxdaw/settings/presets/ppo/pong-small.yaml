# PPO on 42x42 frames of Pong, with one small trunk for the actor and the critic (the atari extra).
# Its score is unmeasured.
base: ppo
env: atari-fast/Pong
steps: 2_500_000
eval_steps: 500_000
eval_episodes: 10
keep_best: false
agent:
  envs: 32
  rollout_ticks: 32
  rewards: {clip: 1, end_at_lost_life: true}
  normalise_rewards: false
  epochs: 3
  minibatches: 8
  gae_lambda: 0.9
  value_weight: 0.5
  shared_trunk: true
  actor: {hidden: [256], activation: relu, cnn: small}
  actor_optimiser: {learning_rate: 7e-4}
  critic_optimiser: {learning_rate: 7e-4}
