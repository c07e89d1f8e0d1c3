# A tree for DoorKey-5x5, from a teacher (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-DoorKey-5x5-v0
