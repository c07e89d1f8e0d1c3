# SAC on Pendulum.
base: _task.yaml
env: Pendulum-v1
steps: 20_000
agent:
  gamma: 0.98
  n_step: 2
  actor: &network {hidden: [64, 64]}
  critic: *network
  optimiser: {learning_rate: 2e-3}
