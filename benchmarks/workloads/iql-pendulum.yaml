# IQL at d3rlpy's default sizes: 256-256, batch 256. Add --data with a log of Pendulum.
steps: 1500
eval_steps: 1500
estimate_updates: 0
agent:
  name: iql
  batch_size: 256
  target_blend: 0.005
  reward_scaling: rms
  actor: {hidden: [256, 256]}
  critic: {hidden: [256, 256], layer_norm: false}
  optimiser: {learning_rate: 3e-4, final_rate_share: 1}
