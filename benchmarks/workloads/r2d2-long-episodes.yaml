# R2D2 on episodes that hold the longest sequences of benchmarks/growth.py.
base: r2d2/position-cartpole
env: popgym/RepeatFirstHard
steps: 300_000
