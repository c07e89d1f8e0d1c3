# SAC on Hopper (the mujoco extra).
base: _task.yaml
env: Hopper-v5
steps: 500_000
agent:
  envs: 2
  n_step: 3
  prefill_steps: 5000
  critic: {layer_norm: true}
  optimiser: {learning_rate: 7e-4}
