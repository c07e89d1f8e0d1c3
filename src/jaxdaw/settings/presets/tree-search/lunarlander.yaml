# A tree of at most 31 nodes for LunarLander, with three features in a test (the box2d extra).
base: _lander.yaml
env: LunarLander-v3
