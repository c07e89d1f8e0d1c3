# SYMPOL's published CartPole settings: a growing rollout, 7 epochs of minibatches of 64, and a 256-256 critic.
base: sympol/cartpole-paper
eval_steps: 10_000_000
agent: {batch_doublings: 0}
