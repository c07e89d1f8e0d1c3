# The same DQN with a replay of 2,000, since the cost of Rejax's step grows with its capacity.
base: dqn-cartpole.yaml
agent: {replay: {capacity: 2000}}
