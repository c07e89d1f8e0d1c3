# PPO's usual clips, under which the presets for named tasks were tuned. They make a rare large loss count for little.
base: sympol
agent:
  normalise_advantages: true
  scale_advantages: false
  centre_rewards: false
  scaled_reward_clip: 10
  actor_optimiser: {square_decay: 0.999}
  critic_optimiser: {max_gradient_norm: 0.5}
