# PPO on Pong, after the Atari settings of Schulman et al. (2017) (the atari extra). Its score is unmeasured.
base: ppo
env: atari/Pong
steps: 10_000_000
eval_episodes: 4
agent:
  rewards: {clip: 1, end_at_lost_life: true}
  normalise_rewards: false
  epochs: 3
  clip: 0.1
  actor: &network {hidden: [512], activation: relu}
  critic: *network
  actor_optimiser: {learning_rate: 2.5e-4}
  critic_optimiser: {learning_rate: 2.5e-4}
