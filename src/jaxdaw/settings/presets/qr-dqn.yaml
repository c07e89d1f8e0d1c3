# DQN that learns the quantiles of each action's return, for an unfamiliar small task. Add --env.
base: dqn
agent: {loss: qr, quantiles: 21}
