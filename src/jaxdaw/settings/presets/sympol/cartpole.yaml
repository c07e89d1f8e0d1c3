# A tree for CartPole.
base: sympol
env: CartPole-v1
agent: {gamma: 0.995, gae_lambda: 0.95, final_entropy_share: 0.5}
