# SAC at SBX's default sizes, on Gymnasium's Pendulum: 256-256, batch 256, an update a step.
env: gymnasium/Pendulum-v1
steps: 2100
eval_steps: 2100
eval_episodes: 1
agent:
  name: sac
  batch_size: 256
  prefill_steps: 100
  target_blend: 0.005
  reward_scaling: rms
  actor: &network {hidden: [256, 256]}
  critic: *network
  optimiser: {learning_rate: 3e-4, final_rate_share: 1}
