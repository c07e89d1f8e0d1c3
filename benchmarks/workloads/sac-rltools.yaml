# RLtools's published SAC on Pendulum: 64-64 ReLU, batch 100, an update a step.
env: gymnasium/Pendulum-v1
steps: 10_000
eval_steps: 10_000
agent:
  name: sac
  actor: {hidden: [64, 64]}
  critic: {hidden: [64, 64]}
  batch_size: 100
  capacity: 10_000
  prefill_steps: 100
  target_blend: 0.005
  temperature: 0.5
  reward_scaling: rms
  optimiser: {learning_rate: 1e-3, final_rate_share: 1}
