# SAC at the sizes of the bare preset, on Gymnasium's Pendulum: 128-128, batch 128, an update a step.
env: gymnasium/Pendulum-v1
steps: 4100
eval_steps: 4100
eval_episodes: 1
agent:
  name: sac
  prefill_steps: 100
  target_blend: 0.005
  reward_scaling: rms
  optimiser: {learning_rate: 3e-4, final_rate_share: 1}
