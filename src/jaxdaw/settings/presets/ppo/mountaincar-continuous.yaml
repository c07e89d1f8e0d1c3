# PPO on the continuous mountain car. Wide noise finds the goal before the fuel cost stops the car.
base: _clipped.yaml
env: MountainCarContinuous-v0
steps: 500_000
agent: {envs: 16, rollout_ticks: 256, gamma: 0.999, initial_std: 1.5, entropy_bonus: 0.02, final_entropy_share: 0}
