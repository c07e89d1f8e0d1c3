# A tree for Pendulum.
base: sympol
env: Pendulum-v1
