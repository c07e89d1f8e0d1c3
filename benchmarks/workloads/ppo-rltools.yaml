# RLtools's published PPO on Pendulum: 4 environments x 1,024 steps, 2 epochs in batches of 256, 64-64 ReLU.
env: gymnasium/Pendulum-v1
steps: 303_104
eval_steps: 303_104
agent:
  name: ppo
  envs: 4
  rollout_ticks: 1024
  epochs: 2
  minibatches: 16
  gamma: 0.9
  entropy_bonus: 0
  actor: {hidden: [64, 64], activation: relu}
  critic: {hidden: [64, 64], activation: relu}
  normalise_advantages: true
  normalise_observations: false
  normalise_rewards: false
  actor_optimiser: {learning_rate: 1e-3, final_rate_share: 1, square_decay: 0.999}
  critic_optimiser: {learning_rate: 1e-3, final_rate_share: 1}
