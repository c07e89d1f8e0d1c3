# A tree for DoorKey-5x5 (the minigrid extra).
base: _minigrid.yaml
env: MiniGrid-DoorKey-5x5-v0
