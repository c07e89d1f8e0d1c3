# A teacher with PPO's usual clips, under which the taught trees were tuned.
base: distil
agent:
  teacher:
    normalise_advantages: true
    scale_advantages: false
    centre_rewards: false
    scaled_reward_clip: 10
    actor_optimiser: {max_gradient_norm: 0.5, square_decay: 0.999}
    critic_optimiser: {max_gradient_norm: 0.5}
