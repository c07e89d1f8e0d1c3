# Double DQN on MinAtar Breakout (the gymnax extra).
base: _task.yaml
env: gymnax/Breakout-MinAtar
steps: 500_000
agent:
  envs: 16
  prefill_steps: 5000
  network: {hidden: [128, 64], convolutions: false}
