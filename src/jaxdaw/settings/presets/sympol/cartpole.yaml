# A tree for CartPole.
base: sympol
env: CartPole-v1
steps: 600_000
agent: {gamma: 0.995}
