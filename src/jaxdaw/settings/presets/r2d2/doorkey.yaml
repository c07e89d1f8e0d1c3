# MiniGrid's DoorKey-5x5 (the minigrid extra).
base: _task.yaml
env: MiniGrid-DoorKey-5x5-v0
steps: 150_000
agent: {memory: lstm, gamma: 0.95, exploration: schedule, epsilon_start: 0.8, epsilon_end: 0.03, prefill_steps: 15_000, normalise_observations: false}
