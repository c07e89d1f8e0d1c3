# PPO on 42x42 frames of Pong, with one small trunk for the actor and the critic (the atari extra).
base: _clipped.yaml
env: atari-fast/Pong
steps: 1_433_600
log_steps: 20_480
eval_steps: 1_433_600
eval_episodes: 10
keep_best: false
agent:
  envs: 16
  rollout_ticks: 64
  rewards: {clip: 1, end_at_lost_life: true}
  normalise_rewards: false
  epochs: 2
  minibatches: 8
  gae_lambda: 0.9
  value_weight: 0.5
  shared_trunk: true
  actor: &network {hidden: [256], activation: relu, cnn: small, layer_norm: true}
  critic: *network
  actor_optimiser: {learning_rate: 7e-4}
  critic_optimiser: {learning_rate: 7e-4}
