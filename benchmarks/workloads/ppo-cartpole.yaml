# PPO: 4 environments x 128 steps, 4 epochs x 4 minibatches, separate 64-64 tanh actor and critic.
env: CartPole-v1
steps: 1_024_000
eval_steps: 1_024_000
agent:
  name: ppo
  envs: 4
  rollout_ticks: 128
  epochs: 4
  minibatches: 4
  normalise_advantages: true
  normalise_observations: false
  normalise_rewards: false
  actor_optimiser: {learning_rate: 3e-4, final_rate_share: 1, max_gradient_norm: 0.5, square_decay: 0.999}
  critic_optimiser: {learning_rate: 3e-4, final_rate_share: 1, max_gradient_norm: 0.5}
